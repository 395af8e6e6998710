"""Rejects a task that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

from ...messages import Message

_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_MIN_CHECKED_BYTES = 1e8  # Smaller tasks are not worth the system calls.


class InsufficientMemoryError(MemoryError, ValueError):
    """A task would need more memory than is available."""


def require_memory(byte_count: float, task: str, remedy: str) -> None:
    """Raise `InsufficientMemoryError` unless ``byte_count`` bytes are available.

    Parameters
    ----------
    byte_count : float
        The estimated peak use.
    task : str
        The subject of the error message, such as "Storing the weights".
    remedy : str
        A sentence that says how to use less. Like ``task``, it may be a `Message`.
    """
    if byte_count < _MIN_CHECKED_BYTES:
        return
    available_bytes = _measure_available_bytes()
    if byte_count > available_bytes:
        raise InsufficientMemoryError(
            Message(
                t"{task} needs about {byte_count / 1e9:,.1f} GB of memory, and "
                t"{available_bytes / 1e9:,.1f} GB is free. {remedy}"
            )
        )


def _measure_available_bytes() -> int:
    """Return the free bytes: the minimum under the system, address-space and cgroup limits."""
    process = psutil.Process()
    available_bytes = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if soft_limit > 0:
            available_bytes = min(available_bytes, soft_limit - process.memory_info().vms)
    if _CGROUP_LIMIT_PATH.exists():
        cgroup_limit = _CGROUP_LIMIT_PATH.read_text().strip()
        if cgroup_limit.isdigit():  # "max" means no limit
            available_bytes = min(available_bytes, int(cgroup_limit) - process.memory_info().rss)
    return available_bytes
