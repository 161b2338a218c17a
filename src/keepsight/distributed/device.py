"""The processor that does the work, and the precision that suits it."""

import os
from typing import Literal

import torch
from accelerate import PartialState


def accelerator_state() -> PartialState:
    return PartialState(cpu=os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"))


def device() -> torch.device:
    """accelerate's choice: CUDA, then MPS, then the CPU. ACCELERATE_USE_CPU=true forces the CPU."""
    chosen: torch.device = accelerator_state().device
    if chosen.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats its results only with this
        torch.use_deterministic_algorithms(True)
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
