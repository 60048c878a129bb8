"""The host memory that this process could really get."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By the controllers that a line names: the folder, and the files and the statistic to read there.
CGROUPS = {
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


def available_on_host() -> float:
    """The least that the machine, a container or a SLURM job leaves."""
    job = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) * 2**20  # where 0 is all
    return min([psutil.virtual_memory().available, *filter(None, [job]), *_left_in_cgroups()])


def _left_in_cgroups() -> Iterator[int]:
    """A limit may stand on any ancestor. Cached files do not count, since they give way."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in CGROUPS:
            top, limit, used = CGROUPS[controllers]
            for group in (own := Path(path.lstrip("/"))), *own.parents:
                with suppress(OSError, ValueError):  # no limit reads as "max"
                    folder = ROOT / top / group
                    stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield int((folder / limit).read_text()) - int(stats[used])
