"""The kernel's messages about GPUs, where this user may read them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from gpumicro.results.snapshot import LogLine
from gpumicro.system.facts import Unknown

Kind = Literal["iommu", "xid", "lost"]

_KEPT = 8  # of each kind for each GPU: a fault can repeat thousands of times
_MOST_RECORDS = 200_000
_RECORD = re.compile(r"^\d+,(\d+),[^;]*;(.*)$", re.MULTILINE)
# Xid lines give no function, and older IOMMU lines no domain.
_ADDRESS = re.compile(
    r"(?<![0-9a-f:])(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?(?![0-9a-f:.]\w)"
)
_KINDS: dict[Kind, re.Pattern[str]] = {
    "lost": re.compile(r"NVRM:.*(fallen off the bus|RmInitAdapter failed)"),
    "xid": re.compile(r"NVRM: Xid"),
    "iommu": re.compile(r"IO_PAGE_FAULT|DMAR:.*Request device"),
}


def read(root: Path) -> list[tuple[int, str]]:
    """Each message that may be about a GPU, after its sequence number."""
    try:
        descriptor = os.open(root / "dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise Unknown(f"/dev/kmsg: {error.strerror}") from None
    try:
        text = b"".join(_records(descriptor)).decode(errors="replace")
    finally:
        os.close(descriptor)
    if not (found := _RECORD.findall(text)):
        raise Unknown("/dev/kmsg gave no messages")
    return [(int(number), words) for number, words in found if _kind(words)]


def _records(descriptor: int) -> Iterator[bytes]:
    for _ in range(_MOST_RECORDS):
        try:
            if not (record := os.read(descriptor, 8192)):
                return
        except BrokenPipeError:  # the ring overwrote a message while it was being read
            continue
        except OSError:
            return
        yield record


def _kind(words: str) -> Kind | None:
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(words)), None)


def about(
    addresses: Iterable[str], messages: list[tuple[int, str]], after: int | None = None
) -> tuple[LogLine, ...]:
    """The latest lines about these GPUs. Those numbered past `after` came during the probes."""
    kept: dict[tuple[str, Kind], list[LogLine]] = {}
    known = list(addresses)
    for number, words in messages:
        match = _ADDRESS.search(words.replace("0x", "").replace("PCI:", " "))
        if not (match and (kind := _kind(words))):
            continue
        domain, slot, function = match.groups("")
        for address in known:
            own_domain, _, rest = address.partition(":")
            same_domain = not domain or int(domain, 16) == int(own_domain, 16)
            if same_domain and rest == slot + (function or ".0"):
                during = after is not None and number > after
                line = LogLine(address=address, kind=kind, text=words[:300], during=during)
                kept.setdefault((address, kind), []).append(line)
    return tuple(line for lines in kept.values() for line in lines[-_KEPT:])
