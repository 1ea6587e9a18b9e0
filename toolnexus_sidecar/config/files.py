"""The files that a config is made of, and whether any has changed since it was read."""

import os
import stat
from collections.abc import Callable
from pathlib import Path


def skill_files(folder: str | Path) -> list[Path]:
    """In the order of `toolnexus`, where the first of a name wins: the shallowest, then by path."""
    found, seen = [], {os.path.realpath(folder)}
    for parent, children, files in os.walk(folder, followlinks=True):
        found += [Path(parent, name) for name in files if name.lower() == "skill.md"]
        fresh = []
        for child in sorted(set(children) - {"node_modules", ".git"}):
            if (real := os.path.realpath(os.path.join(parent, child))) not in seen:
                seen.add(real)
                fresh.append(child)
        children[:] = fresh
    return sorted((path for path in found if os.path.isfile(path)), key=lambda path: (len(path.parts), str(path)))


def file_stamp(path: Path) -> object:
    """It differs after any write, and where a symlink on the way has been swapped. Only a regular file has one."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return stat.S_ISREG(status.st_mode) and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def skills_stamp(folder: Path) -> object:
    return os.path.isdir(folder) and [(path, file_stamp(path)) for path in skill_files(folder)]


# For a path and the way to stamp it, what that gave. A file is stamped before it is read, so no change is missed.
Stamps = dict[tuple[Path, Callable[[Path], object]], object]


def stamped_again(stamps: Stamps) -> Stamps:
    return {(path, stamp): stamp(path) for path, stamp in stamps}
