"""The peak memory bandwidth that a caller gives to explain, with `gpu=` or `peak_gbps=`."""

from typing import NamedTuple

from gpumicro.limits import datasheets
from gpumicro.limits.datasheets import UnknownGpu
from gpumicro.reports.loading import load
from gpumicro.results.device import Device
from gpumicro.results.errors import ReportError
from gpumicro.results.report import Report
from gpumicro.values import arguments, files
from gpumicro.values.units import GIB
from gpumicro.values.wording import show

_GIVE_THE_PEAK = "You can give its memory bandwidth in GB/s with --peak-gbps (peak_gbps= in Python)"


class MemoryPeak(NamedTuple):
    """The peak bandwidth of one GPU's memory, with the GPU's name and memory size if known."""

    gpu_name: str | None
    gbps: float
    memory_gb: float | None = None


def from_arguments(gpu: object, peak_gbps: object) -> MemoryPeak | None:
    """Return the peak that explain's arguments describe, or None if neither was given."""
    card = None if gpu is None else _device_or_name(gpu)
    if peak_gbps is None:
        try:
            return None if card is None else _of_card(card)
        except UnknownGpu as reason:
            raise type(reason)(f"{reason}. {_GIVE_THE_PEAK}") from None
    gbps = arguments.amount("peak_gbps", peak_gbps, "GB/s")
    if card is None:
        return MemoryPeak(None, gbps)
    try:
        return _of_card(card)._replace(gbps=gbps)
    except UnknownGpu:  # No data sheet is needed, since the caller gave the bandwidth.
        return MemoryPeak(card.name if isinstance(card, Device) else card, gbps)


def _device_or_name(gpu: object) -> Device | str:
    if files.names_a_file(gpu, ".json"):
        path, gpu = gpu, load(gpu)
        if not isinstance(gpu, Report):
            raise ReportError(f"{path} holds a {type(gpu).__name__}, but gpu must be a report")
    if isinstance(gpu, Report):
        return _only_kind_of_gpu(gpu)
    if not isinstance(gpu, Device | str):
        raise TypeError(f"gpu must be a card's name, a Device or a report, got {show(gpu)}")
    return gpu


def _only_kind_of_gpu(report: Report) -> Device:
    kinds = {(device.name, device.peak_gbps) for device in report.devices}
    if len(kinds) != 1:
        got = "several kinds" if kinds else "no GPU"
        raise ValueError(f"gpu must be a report of one kind of GPU, got a report of {got}")
    return report.devices[0]


def _of_card(card: Device | str) -> MemoryPeak:
    if isinstance(card, Device):
        if card.peak_gbps:
            return MemoryPeak(card.name, card.peak_gbps, card.memory_bytes / GIB)
        card = card.name
    sheet = datasheets.find(card)
    return MemoryPeak(sheet.name, sheet.gbps, sheet.memory_gb if sheet.is_one_card else None)
