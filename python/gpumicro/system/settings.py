"""Where the machine's files are, and the default sizes and times that suit real hardware.

Nothing in gpumicro changes these. The tests' simulated machine, whose GPUs are a thousand times
smaller, replaces `current` as a whole. So read `settings.current` when a value is needed, and not
at import.
"""

from dataclasses import dataclass
from pathlib import Path

from gpumicro.values.units import GIB, MIB


@dataclass(frozen=True)
class Settings:
    # The folder whose sys/, proc/ and dev/ describe the hardware.
    root: Path = Path("/")
    # Processes with the same prefix share their locks.
    lock_prefix: str = "gpumicro"

    # The default buffer on a GPU is the first of these that takes long enough to move.
    gpu_buffer_sizes: tuple[int, ...] = (GIB, 2 * GIB, 4 * GIB, 8 * GIB)
    least_host_buffer_bytes: int = 512 * MIB
    # The size of the CPUs' largest cache. None means that sysfs is asked.
    host_cache_bytes: int | None = None
    # How long the samples of host memory may take to become stable.
    host_patience_s: float = 0.25

    # The survey leaves this share of the CPUs to the GPUs' workers, which costs host memory as much
    # of its rate, at most.
    spare_cpu_share: float = 1 / 16

    latency_buffer_bytes: int = 256 * MIB
    # One page, so that the latency is that of the link, and not of address translation.
    remote_latency_buffer_bytes: int = 2 * MIB

    large_probe_bytes: int = 64 * MIB
    all_reduce_bytes: int = 256 * MIB
    flag_rounds: int = 2048
    # A flag takes microseconds. But a GPU that is shared, or a CPU thread, may be paused for long.
    flag_wait_s: float = 2.0
    nccl_start_s: float = 60.0  # With eight GPUs and NVLink SHARP, NCCL can need tens of seconds.
    # None means that the user's libnccl is looked for, and "" that there is none.
    nccl_library: str | None = None
    # The rules do not judge the speed of a smaller copy.
    least_judged_bytes: int = 32 * MIB

    gpu_page_bytes: int = 2 * MIB
    # What a soak leaves free: for the driver's own needs, or on a GPU that may drive a display.
    driver_reserve_bytes: int = 32 * MIB
    display_reserve_bytes: int = GIB
    # How often a soak's workers report, and how often the command saves the report so far.
    soak_moment_s: float = 0.1
    soak_checkpoint_s: float = 10.0

    # In a shorter sample, the 3 to 4 µs that a launch costs shows in the rate.
    short_sample_s: float = 50e-6
    # The most time that passes between two copies that are queued on one stream.
    launch_gap_s: float = 10e-6


current = Settings()
