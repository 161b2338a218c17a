"""Trading time for memory: two params, and the allocator."""

import ctypes
import platform
from dataclasses import dataclass

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Memory:
    micro_batch: int | None = None  # the most images or texts in a tower at once, in each process
    checkpointing: bool = False  # keep only each block's input for the backward pass


UNLIMITED = Memory()


def keep_freed_memory() -> None:
    """glibc would hand activations back to the system after every block, and fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """After a model is dropped. glibc would keep its pages for as long as anything lies above them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
