"""Timing two sides, and checking that they agree."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from keepsight.distributed.device import device
from keepsight.errors import KeepsightError

TIMED_STEPS = 2
COSINE_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.03}  # bfloat16 keeps 8 bits of a number
GRADIENT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Row:
    value: float | None
    workload: str
    details: dict[str, Any]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds, and the result."""
    wait = torch.get_device_module(device().type).synchronize
    wait()
    started = time.perf_counter()
    result = work()
    wait()
    return time.perf_counter() - started, result


def difference(ours: Tensor, plain: Tensor, precision: str, what: str) -> float:
    """The largest, between cosines or between unit features."""
    return agreed(float((ours.cpu() - plain.cpu()).abs().max()), COSINE_TOLERANCE[precision], what)


def agreed(apart: float, tolerance: float, what: str) -> float:
    """There is no figure from two sides that do not compute the same."""
    if not apart <= tolerance:
        raise KeepsightError(f"Keepsight and the plain loop disagree on {what}, by {apart:.2g}.")
    return apart


def speedup(
    precision: str, ours: float, plain: Callable[[str], tuple[float, float]], workload: str, **details: Any
) -> Row:
    """`plain` gives the baseline's seconds at a precision, and its `difference` from our answers."""
    seconds, apart = plain(precision)
    in_float32 = seconds if precision == "float32" else plain("float32")[0]
    times = {"seconds": ours, "plain_seconds": seconds, "plain_float32_seconds": in_float32}
    return Row(
        seconds / ours, workload, {"against_float32": in_float32 / ours, **times, "difference": apart, **details}
    )
