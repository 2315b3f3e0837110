"""Plots. They need matplotlib, and they leave pyplot and its settings alone."""

import importlib

from gpumicro.results.errors import UnsupportedError


def require_matplotlib() -> None:
    try:
        importlib.import_module("matplotlib.figure")
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"Plots need matplotlib: pip install matplotlib ({error})."
        ) from None
