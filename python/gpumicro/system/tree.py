"""A machine's sys/ and proc/, or a copy of them. No link is followed out of the folder."""

import os
import stat
from pathlib import Path, PurePosixPath

from gpumicro.system.facts import Unknown

_MOST_LINKS = 40  # as the kernel allows
_MOST_BYTES = 1 << 20


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root

    def resolve(self, name: str) -> PurePosixPath:
        """Where a name leads, as it would if this folder were "/"."""
        done: list[str] = []
        todo, links = name.split("/"), 0
        while todo:
            part = todo.pop(0)
            if part == "..":
                del done[-1:]
            elif part not in ("", "."):
                try:
                    target = os.readlink(self.root.joinpath(*done, part))
                except OSError:
                    done.append(part)
                    continue
                if (links := links + 1) > _MOST_LINKS:
                    raise Unknown(f"/{name} is a loop of links")
                done, todo = [] if target.startswith("/") else done, target.split("/") + todo
        return PurePosixPath(*done)

    def has(self, name: str) -> bool:
        """Whether the entry is there, even as a link that leads nowhere."""
        folder, _, last = name.rpartition("/")
        try:
            os.lstat(self.root / self.resolve(folder) / last)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise _unknown(name, error) from None
        return True

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.root / self.resolve(folder)))
        except OSError as error:
            raise _unknown(folder, error) from None

    def data(self, name: str) -> bytes:
        path = self.root / self.resolve(name)
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise Unknown(f"/{name} is not a file")
            with path.open("rb") as file:
                return file.read(_MOST_BYTES)
        except OSError as error:
            raise _unknown(name, error) from None

    def text(self, name: str) -> str:
        lines = self.data(name).decode("utf-8-sig", errors="replace").splitlines()
        if not (found := "\n".join(lines).strip()):
            raise Unknown(f"/{name} is empty")
        return found

    def number(self, name: str, base: int = 10) -> int:
        found = self.text(name)
        try:
            return int(found, base)
        except ValueError:
            raise Unknown(f"/{name} holds {found[:20]!r}") from None


def _unknown(name: str, error: OSError) -> Unknown:
    return Unknown(f"/{name}: {error.strerror}")
