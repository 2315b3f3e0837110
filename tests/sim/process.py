"""Puts this process on the machine that its environment names."""

import atexit
import ctypes
import dataclasses
import os
import shutil
import zlib
from pathlib import Path

from sim import build, nvml
from sim.machine import Machine

SCALE = 1024  # default sizes, and the fixed times that go with them, are this much smaller

machine = Machine.read(os.environ["GPUMICRO_SIM_MACHINE"])
root = Path(os.environ["GPUMICRO_SIM_ROOT"])
runtime = ctypes.CDLL(os.environ["GPUMICRO_SIM_MODULE"])
runtime.sim_count.restype = ctypes.c_longlong


def count(what):
    """Return one of the counters in runtime/control.cpp."""
    return runtime.sim_count(what.encode())


def install():
    machine.load_into(runtime, root / "dev/kmsg")
    if os.getenv("GPUMICRO_SIM_OWNER") == str(os.getpid()):
        atexit.register(shutil.rmtree, root)
    runtime.sim_set_serial(ctypes.c_uint32(zlib.crc32(os.environb[b"GPUMICRO_SIM_MACHINE"])))
    nvml.install(machine, root)
    build.load(os.environ["GPUMICRO_SIM_MODULE"])

    from gpumicro.results.latency import Latency
    from gpumicro.system import settings

    real = settings.current
    settings.current = dataclasses.replace(
        real,
        root=root,
        lock_prefix=f"gpumicro/{root.name}",
        gpu_buffer_sizes=((4 << 30) // SCALE,),
        least_host_buffer_bytes=(4 << 30) // SCALE,
        host_cache_bytes=64 << 10,
        host_patience_s=0,
        spare_cpu_share=machine.spare_cpu_share,
        latency_buffer_bytes=real.latency_buffer_bytes // SCALE,
        remote_latency_buffer_bytes=real.remote_latency_buffer_bytes // 16,
        large_probe_bytes=real.large_probe_bytes // SCALE,
        all_reduce_bytes=real.all_reduce_bytes // SCALE,
        flag_rounds=512,
        flag_wait_s=0.05,
        nccl_start_s=20,
        nccl_library=os.environ["GPUMICRO_SIM_MODULE"] if machine.nccl else "",
        least_judged_bytes=real.least_judged_bytes // SCALE,
        gpu_page_bytes=4096,
        driver_reserve_bytes=real.driver_reserve_bytes // SCALE,
        display_reserve_bytes=real.display_reserve_bytes // SCALE,
        soak_moment_s=0,
        soak_checkpoint_s=0.5,
        short_sample_s=real.short_sample_s / SCALE,
        launch_gap_s=real.launch_gap_s / SCALE,
    )

    shm_blocks = [machine.shm_mib] * 3  # In all, free, and free for this user.
    os.statvfs = lambda path: os.statvfs_result([1 << 20, 1 << 20, *shm_blocks, 0, 0, 0, 0, 255])

    finish = Latency.__post_init__

    def mark(result):
        finish(result)
        if not result.method.startswith("SIMULATED"):
            object.__setattr__(result, "method", f"SIMULATED: {result.method}")

    Latency.__post_init__ = mark
