"""Gathering facts, any of which may be unknown."""

from collections.abc import Callable, Iterable
from typing import Any


class Unknown(Exception):
    """A fact cannot be had, for this reason."""


class Facts:
    """The fields of a record, and for those that are missing, why."""

    def __init__(self, **known: object) -> None:
        self.known: dict[str, Any] = dict(known)
        self.unknown: dict[str, str] = {}

    def learn(self, name: str, find: Callable[[], object]) -> None:
        try:
            self.known[name] = find()
            self.unknown.pop(name, None)
        except Unknown as reason:
            self.miss([name], str(reason))

    def miss(self, names: Iterable[str], reason: str) -> None:
        """A fact that another source gave stays known."""
        self.unknown |= {name: reason for name in names if name not in self.known}

    def update(self, other: "Facts") -> None:
        self.known |= other.known
        merged = self.unknown | other.unknown
        self.unknown = {name: why for name, why in merged.items() if name not in self.known}

    def fields(self) -> dict[str, Any]:
        return self.known | {"unknown": self.unknown}
