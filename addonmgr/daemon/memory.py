"""Keeps a long-running process from holding on to the most that it ever needed."""

import ctypes
import gc

_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def settle_in() -> None:
    """After the imports, and before the threads that send requests start."""
    gc.freeze()
    gc.set_threshold(2_000)
    if _IS_GLIBC:
        # Threads would get heaps of their own, each as large as the largest answer that it ever read.
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    # A failed request leaves a cycle with its buffers, and too few of them to start a collection.
    gc.collect()
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
