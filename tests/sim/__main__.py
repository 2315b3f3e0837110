"""python tests/sim MACHINE gpumicro ARGUMENT...
python tests/sim MACHINE SCRIPT ARGUMENT...

MACHINE is a JSON file, or one of these: {}
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from sim import build, machine  # noqa: E402

if len(sys.argv) < 3 or not (path := machine.find(sys.argv[1])).is_file():
    known = sorted(file.stem for file in (build.HERE / "machines").glob("*.json"))
    sys.exit(__doc__.format(", ".join(known)))
command = ["-m", *sys.argv[2:]] if sys.argv[2] == "gpumicro" else sys.argv[2:]
try:
    machine.Machine.read(path)
except (TypeError, ValueError) as error:
    print(f"{path}: {error}", file=sys.stderr)
    sys.exit(2)
variables = os.environ | machine.environment(path, tempfile.mkdtemp(prefix="gpumicro-sim-"))
variables["GPUMICRO_SIM_OWNER"] = str(os.getpid())  # which removes that folder as it exits
print(f"SIMULATED machine {path.stem}: no figure below is a measurement.", file=sys.stderr)
os.execve(sys.executable, [sys.executable, *command], variables)
