"""Tuning glibc's allocator for large tensors on a CPU. Elsewhere these do nothing."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
KEPT_BYTES = 2**29
LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Reuse freed memory. By default it goes back to the system, and faulting it in is slow."""
    if LIBC:
        LIBC.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        LIBC.mallopt(M_MMAP_THRESHOLD, KEPT_BYTES)


def release_freed_memory() -> None:
    """Return free pages to the system. Otherwise fragmentation adds up to gigabytes."""
    if LIBC:
        LIBC.malloc_trim(0)
