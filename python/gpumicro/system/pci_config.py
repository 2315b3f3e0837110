"""A PCI function's configuration space."""

from typing import Literal

from gpumicro.system.facts import Unknown

_ACS, _ACS_CONTROL, _ACS_REDIRECTS = 0x000D, 6, 0x04 | 0x08  # of requests, and of completions
_EXPRESS, _DEVICE_CONTROL, _RELAXED_ORDERING = 0x10, 8, 0x10
_FIRST_CAPABILITY, _FIRST_EXTENDED = 0x34, 0x100


def answers(config: bytes) -> bool:
    return _read(config, 0, 2) != 0xFFFF


def acs(config: bytes) -> Literal["redirect", "no-redirect", "absent"]:
    at, seen = _FIRST_EXTENDED, set()
    while at:
        header = _read(config, at, 4)
        if at in seen or at < _FIRST_EXTENDED or header == 0xFFFFFFFF:
            raise Unknown("its list of extended capabilities is damaged")
        seen.add(at)
        if header & 0xFFFF == _ACS:
            control = _read(config, at + _ACS_CONTROL, 2)
            return "redirect" if control & _ACS_REDIRECTS else "no-redirect"
        at = header >> 20 & 0xFFC
    return "absent"


def relaxed_ordering(config: bytes) -> bool:
    at, seen = _read(config, _FIRST_CAPABILITY, 1) & 0xFC, set()
    while at >= 0x40 and at not in seen and answers(config):
        seen.add(at)
        if _read(config, at, 1) == _EXPRESS:
            return bool(_read(config, at + _DEVICE_CONTROL, 2) & _RELAXED_ORDERING)
        at = _read(config, at + 1, 1) & 0xFC
    raise Unknown("it shows no PCI Express capability")


def _read(config: bytes, at: int, size: int) -> int:
    if at + size > len(config):
        why = "; the rest needs root with CAP_SYS_ADMIN" * (len(config) == 64)
        raise Unknown(f"only {len(config)} bytes of its configuration could be read{why}")
    return int.from_bytes(config[at : at + size], "little")
