"""Checks the bytes that gpumicro counts against the GPU's own counters. It needs ncu on PATH.

It exits 1 if the traffic that the SMs asked for, or that DRAM carried, is not what was counted.
Arguments, such as `level`, choose the calls that contain them.
"""

import csv
import subprocess
import sys

METRICS = {
    "L2 read": "lts__t_sectors_srcunit_tex_op_read.sum",
    "SM read": "l1tex__m_xbar2l1tex_read_bytes.sum",
    "DRAM read": "dram__bytes_read.sum",
    "DRAM write": "dram__bytes_write.sum",
    "L2 write": "lts__t_sectors_srcunit_tex_op_write.sum",
    "L1 read": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld_lookup_hit.sum",
    "shared read": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
}
UNIT_BYTES = {"sectors": 32, "wavefronts": 128}

# Each case is a call, its kernel, and the bounds on each counter over the counted bytes.
# DRAM is read 64 bytes at a time and L2 32, so narrower accesses move more than they count.
ONE, NONE = (0.98, 1.02), (0, 0.02)
CASES = {
    "read(size='1G')": ("coalesced", {"SM read": ONE, "DRAM read": ONE}),
    "read(size='1G', pattern='strided')": (
        "scattered",
        {"SM read": (3.9, 4.1), "DRAM read": (4, 16)},
    ),
    "read(size='1G', pattern='strided', stride_bytes=512, access_bytes=128)": (
        "scattered",
        {"SM read": ONE, "DRAM read": ONE},
    ),
    "read(size='1G', pattern='random')": ("scattered", {"SM read": ONE, "DRAM read": (0.98, 4)}),
    "read(size='1G', pattern='random', access_bytes=128)": ("scattered", {"DRAM read": ONE}),
    "read(size='1G', pattern='gather')": ("wide", {"DRAM read": ONE}),
    "read(size='16M', cold=False)": ("coalesced", {"SM read": ONE, "DRAM read": NONE}),
    "read(size='256M', cold=False)": ("coalesced", {"SM read": ONE, "DRAM read": ONE}),
    "read(level='l1')": ("on_chip", {"L1 read": ONE, "SM read": NONE}),
    "read(level='shared')": ("on_chip", {"shared read": ONE, "SM read": NONE}),
    "write(level='l2')": ("write", {"L2 write": ONE, "DRAM write": NONE}),
    "ceiling(read_bytes='2G', write_bytes='1G')": (
        "fold",
        {"DRAM read": (0.65, 0.68), "DRAM write": (0.32, 0.35)},
    ),
    "dot(n=1 << 28)": ("dot", {"DRAM read": ONE}),
}

# With the probe for background traffic off, the first launch, which is profiled, is the warm-up.
SCRIPT = """
import gpumicro as gm
from gpumicro.engine.access import MemoryAccess
from gpumicro.engine.gpu import GpuBackend

real_measure, passes = MemoryAccess.measure, [1]

def measure(access, *arguments, **options):
    passes.append(options.get("passes", 1))
    return real_measure(access, *arguments, **options)

MemoryAccess.measure, GpuBackend.settle = measure, lambda backend: None
result = gm.{call}
print("counted", result.nbytes * passes[-1])
"""


def bytes_of_one(metric: str) -> int:
    return next((size for unit, size in UNIT_BYTES.items() if unit in metric), 1)


def profile(call: str, kernel: str) -> dict[str, float]:
    """Return each counter's bytes for the call, as a multiple of those that gpumicro counted."""
    script = SCRIPT.format(call=call.removesuffix(")") + ", samples=1, max_time_s=1e-9)")
    options = f"--clock-control none --csv --print-units base -c 1 -k {kernel}_kernel --metrics"
    command = ["ncu", *options.split(), ",".join(METRICS.values()), sys.executable, "-c", script]
    lines = subprocess.check_output(command, text=True).splitlines()
    counted = next(int(line.split()[1]) for line in lines if line.startswith("counted"))
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    totals = {row["Metric Name"]: float(row["Metric Value"].replace(",", "")) for row in rows}
    return {
        name: totals[metric] * bytes_of_one(metric) / counted for name, metric in METRICS.items()
    }


def main() -> int:
    print(f"| bytes moved for each byte counted | {' | '.join(METRICS)} |")
    print("|---" * (1 + len(METRICS)) + "|")
    any_wrong = False
    for call, (kernel, bounds) in CASES.items():
        if sys.argv[1:] and not any(word in call for word in sys.argv[1:]):
            continue
        ratios = profile(call, kernel)
        cells = {name: f"{ratio:.3f}" for name, ratio in ratios.items()}
        for name, (least, most) in bounds.items():
            if not least <= ratios[name] <= most:
                cells[name] += " WRONG"
                any_wrong = True
        print(f"| `{call}` | {' | '.join(cells.values())} |", flush=True)
    return 1 if any_wrong else 0


if __name__ == "__main__":
    sys.exit(main())
