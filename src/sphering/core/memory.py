"""Refuse a job that cannot fit in memory, before it starts."""

from pathlib import Path

# Asking the system takes 0.1 ms, longer than a small fit. Python itself needs about this much.
_ALWAYS_FITS = 64 * 2**20

# The limit, the use and the reclaimable part of that use, under control groups 2 and 1.
_CONTROL_GROUPS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_memory() -> int:
    """Return the bytes that this process can still take, within any container's limit."""
    import psutil

    room = [psutil.virtual_memory().available, *container_room(Path("/"))]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
    return max(0, min(room))


def container_room(root: Path) -> list[int]:
    """Return the bytes left under each Linux control group that limits this process."""
    membership = root / "proc/self/cgroup"
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = dict(line.split(":", 2)[1:] for line in lines)
    room = []
    for controller, limit_name, use_name, cache_name in _CONTROL_GROUPS:
        group = Path(groups.get(controller, "/").lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controller / level
            limit = (folder / limit_name).read_text() if (folder / limit_name).exists() else ""
            if limit.strip().isdigit():
                stat = folder / "memory.stat"
                words = stat.read_text().split() if stat.exists() else []
                cached = int(words[words.index(cache_name) + 1]) if cache_name in words else 0
                room.append(int(limit) - int((folder / use_name).read_text()) + cached)
    return room


def fits(size: float) -> bool:
    """Tell whether `size` more bytes fit in memory."""
    return size <= _ALWAYS_FITS or size <= free_memory()


def require(size: float, job: str, instead: str) -> None:
    """Raise a MemoryError that names the `job` and what to do `instead`, unless `size` fits."""
    if not fits(size):
        raise MemoryError(
            f"{job} needs {in_words(size)} of memory, and {in_words(free_memory())} is free. "
            f"{instead}"
        )


def require_repair(matrices: int, size: int) -> None:
    """Refuse a repair that takes this many more square `matrices`: no plan could foresee it."""
    require(
        8 * matrices * size**2,
        f"X is singular or ill-conditioned, and repairing its {size:,} × {size:,} matrix",
        "Pass a small n_components with svd_solver='arpack', or use fewer columns.",
    )


def in_words(size: float) -> str:
    """Write a number of bytes as people read it."""
    for unit, power in (("TB", 12), ("GB", 9), ("MB", 6)):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}"
    return f"{size / 1000:.1f} kB"
