import runpy
from pathlib import Path

import pytest

backend = runpy.run_path(Path(__file__).parent.parent / "build_backend/gpumicro_backend.py")
choose_nvcc = backend["choose_nvcc"]
OLD, TWELVE, THIRTEEN = ("old", (11, 8)), ("twelve", (12, 9)), ("thirteen", (13, 0))


@pytest.mark.parametrize(
    ("local", "driver", "chosen"),
    [
        ([], None, None),
        ([OLD], 13, None),
        ([THIRTEEN, TWELVE], None, "thirteen"),
        ([THIRTEEN, TWELVE], 12, "twelve"),
        ([OLD, TWELVE], 13, "twelve"),
    ],
)
def test_the_compiler_suits_the_driver(local, driver, chosen):
    assert choose_nvcc(local, driver) == chosen


@pytest.mark.parametrize(("driver", "words"), [(12, "cuda-nvcc=12.9"), (11, "driver 525")])
def test_a_build_that_could_not_run_stops_with_instructions(driver, words):
    with pytest.raises(SystemExit, match=words):
        choose_nvcc([THIRTEEN], driver)
