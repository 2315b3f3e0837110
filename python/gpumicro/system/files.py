"""Reading sysfs and procfs, where any file may be missing, unreadable or odd."""

from pathlib import Path

ROOT = Path("/")
_MOST_IDS = 8192  # the kernel's own limit on CPUs


def text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def number(path: Path) -> int | None:
    return as_number(text(path))


def as_number(word: str) -> int | None:
    return int(word) if word.isdecimal() else None


def counters(path: Path) -> dict[str, int]:
    """A file of "name value" lines, such as meminfo or memory.stat. Values in kB become bytes."""
    found = {}
    for line in text(path).splitlines():
        words = line.removesuffix(" kB").split()
        if len(words) >= 2 and words[-1].isdecimal():
            found[words[-2].rstrip(":")] = int(words[-1]) * (1024 if line.endswith(" kB") else 1)
    return found


def stat_fields(path: Path) -> list[str]:
    """Those of a process's or thread's stat that follow its name, which may hold anything."""
    return text(path).rpartition(")")[2].split()


def id_list(path: Path) -> set[int]:
    return ids(text(path))


def ids(listed: str) -> set[int]:
    """A list of CPUs or nodes, such as "0-3,8"."""
    found: set[int] = set()
    for part in listed.strip().split(",", _MOST_IDS)[:_MOST_IDS]:
        first, _, last = part.partition("-")
        if all(word.isdecimal() and len(word) <= 5 for word in (first, last or first)):
            found.update(range(int(first), int(last or first) + 1))
        if len(found) > _MOST_IDS:
            break
    return found
