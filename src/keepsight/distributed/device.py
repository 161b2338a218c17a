"""The processor that does the work, and the precision that suits it."""

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import torch

from keepsight.distributed.roles import is_launched
from keepsight.errors import KeepsightError

if TYPE_CHECKING:
    from accelerate import PartialState

TIMEOUT = "KEEPSIGHT_TIMEOUT_MINUTES"


def accelerator_state() -> "PartialState":
    """For launched processes. In any other, accelerate would take a cluster's variables for peers to wait for."""
    from accelerate import PartialState

    return PartialState(cpu=_cpu_is_forced(), timeout=timeout())


def timeout() -> timedelta:
    """How long a process waits for the others. NCCL's own ten minutes are less than one share of texts can take."""
    minutes = os.environ.get(TIMEOUT) or "720"
    if not re.fullmatch(r"[1-9][0-9]{0,5}", minutes):
        raise KeepsightError(f"{TIMEOUT} is '{minutes}'. Set it to a whole number of minutes, from 1 to 999999.")
    return timedelta(minutes=int(minutes))


def device() -> torch.device:
    """CUDA, then MPS, then the CPU. ACCELERATE_USE_CPU=true forces the CPU."""
    if is_launched():
        chosen: torch.device = accelerator_state().device
    else:
        chosen = torch.device(os.environ.get("ACCELERATE_TORCH_DEVICE") or ("cpu" if _cpu_is_forced() else _usable()))
    if chosen.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats its results only with this
    return torch.device("cpu") if chosen.type == "cpu" else chosen  # several processes would call it cpu:0


def native_precision() -> Literal["float32", "bfloat16"]:
    """bfloat16 where the hardware multiplies in it. Elsewhere it is emulated, and slower than float32."""
    kind = device().type
    if kind == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = kind == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return "bfloat16" if native else "float32"


def is_x86_with_avx2() -> bool:
    return device().type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))


_turn = threading.Lock()
_holders: list[ExitStack] = []  # one for each open `strict`, in any thread. The first puts the switches back.


@contextmanager
def strict() -> Iterator[None]:
    """Meanwhile, CUDA uses deterministic kernels, and float32 in place of TF32. Other devices need neither.

    torch's switches hold for the whole process, which may be the caller's, so the last to leave puts them back.
    """
    if device().type != "cuda":
        yield
        return
    with _turn:
        _holders.append(ExitStack() if _holders else _set_switches())
    try:
        yield
    finally:
        with _turn:
            _holders.pop().close()


def _set_switches() -> ExitStack:
    """Closing the result undoes it."""
    undo = ExitStack()
    backends: Any = torch.backends
    cudnn = backends.cudnn
    deterministic: Any = torch.utils.deterministic
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
    undo.callback(setattr, deterministic, "fill_uninitialized_memory", deterministic.fill_uninitialized_memory)
    # torch has a newer and an older set of TF32 switches, and refuses to read the older once the two disagree.
    for part in (backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn):
        undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
    with suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    with suppress(RuntimeError):
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
    torch.use_deterministic_algorithms(True)
    deterministic.fill_uninitialized_memory = False  # it writes every new tensor once more, and nothing reads that
    torch.set_float32_matmul_precision("highest")
    cudnn.benchmark = cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    return undo


def _cpu_is_forced() -> bool:
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")


@cache
def _usable() -> str:
    """accelerate's choice, unless that is a card which the driver counts and torch cannot use."""
    from accelerate.utils.imports import get_torch_accelerator_backend

    kind: str = get_torch_accelerator_backend()[0] or "cpu"
    if kind == "cuda" and (fault := _cuda_fault()):
        print(f"Running on the CPU, because torch cannot use the GPU: {fault} See docs/gpu.md.", file=sys.stderr)
        return "cpu"
    return kind


def _cuda_fault() -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns of the same, at length
            major, minor = torch.cuda.get_device_capability()
    except (RuntimeError, AssertionError) as error:  # the second is from a build without CUDA
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") + "."
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    if built and 10 * major + minor < min(built):
        return f"its compute capability is {major}.{minor}, and this torch needs {min(built) / 10} or more."
    return None
