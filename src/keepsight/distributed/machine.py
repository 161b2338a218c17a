"""What a command asks about this machine. Without an accelerator, the answers need no torch."""

import shutil
import sys
from pathlib import Path
from typing import Literal

CPU_INFO = Path("/proc/cpuinfo")
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
_ACCELERATORS = ("nvidia*", "dxg", "kfd", "accel*", "dri/render*")  # under /dev


def may_have_accelerator() -> bool:
    if sys.platform != "linux" or shutil.which("nvidia-smi"):
        return True
    return any(any(Path("/dev").glob(pattern)) for pattern in _ACCELERATORS)


def native_precision() -> Literal["float32", "bfloat16"]:
    """As `device.native_precision`."""
    if may_have_accelerator():
        from keepsight.distributed import device  # imports torch

        return device.native_precision()
    return "bfloat16" if _BFLOAT16_FLAGS & _flags() else "float32"


def fastest_precision() -> Literal["float32", "bfloat16", "int8"]:
    """For a frozen model. Only an x86 processor has a fast kernel for 8 bits."""
    if may_have_accelerator():
        from keepsight.distributed import device  # imports torch

        return "int8" if device.is_x86_with_avx2() else native_precision()
    return "int8" if "avx2" in _flags() else native_precision()


def _flags() -> set[str]:
    return set(CPU_INFO.read_text(encoding="utf-8").split())
