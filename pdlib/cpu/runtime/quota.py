"""The CPU time that Linux's control groups allow this process, as in a container."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quota(proc: Path = Path("/proc/self")) -> int | None:
    """The tightest quota of the process's groups and of those above them, rounded up to whole cores; None if none."""
    try:
        quotas = [quota for folder in _group_folders(proc) if (quota := _quota(folder))]
    except (OSError, ValueError):
        return None
    return math.ceil(min(quotas)) if quotas else None


def _group_folders(proc: Path) -> Iterator[Path]:
    groups: dict[str, PurePosixPath] = {}  # by controller; version 2 has one for all, under an empty name
    for line in (proc / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, name = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(name))
    for controller, root, mount_point in _mounts(proc):
        # A container may see only its own part of the tree, and a name for its group that lies outside that part.
        group = groups.get(controller)
        inside = group.relative_to(root) if group and group.is_relative_to(root) else PurePosixPath()
        yield from (Path(mount_point, part) for part in (inside, *inside.parents) if ".." not in part.parts)


def _mounts(proc: Path) -> Iterator[tuple[str, str, str]]:
    """For each tree that can limit the CPU: its controller, the group that is mounted, and where."""
    for line in (proc / "mountinfo").read_text(errors="surrogateescape").splitlines():
        fields = line.split(" ")
        file_system, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if file_system == "cgroup2" or (file_system == "cgroup" and "cpu" in options):
            yield "cpu" if file_system == "cgroup" else "", _unescaped(fields[3]), _unescaped(fields[4])


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _quota(folder: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        if (folder / names[0]).exists():
            allowed, period = " ".join((folder / name).read_text() for name in names).split()
            return None if allowed in ("max", "-1") else int(allowed) / int(period)
    return None
