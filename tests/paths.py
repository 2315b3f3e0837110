"""Where the tests find the repository's files, and the real inputs that may lie beside it."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
TESTS = REPOSITORY / "tests"
SAVED_REPORTS = TESTS / "reports"
SAVED_RESULTS = SAVED_REPORTS / "results"  # Single results and sweeps.
SHARED_DATA = REPOSITORY.parent / "shared/data"  # absent in a plain clone
