"""`keepsight check-gpu`: whether every method works on this card, and how fast. It needs no network and no DVC."""

import contextlib
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from keepsight.commands.bench import contracts, gpu_rows
from keepsight.commands.bench.workload import Sizes, Workload
from keepsight.distributed.device import device, native_precision
from keepsight.distributed.parallel import cores
from keepsight.errors import KeepsightError

FULL_SIZE: dict[str, Any] = {"scored": 768, "step_batch": 128}
_SIDES = (gpu_rows.OURS, gpu_rows.PLAIN, gpu_rows.COMPILED)


def check(with_contracts: bool = True, with_timings: bool = True) -> dict[str, Any]:
    if device().type != "cuda":
        raise KeepsightError(f"torch would run on the {device().type}, and not on a CUDA card. See docs/gpu.md.")
    started, races = time.perf_counter(), []
    verdicts = contracts.verdicts(contracts.every_method()) if with_contracts else []
    if with_timings:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            load = Workload(Path(folder), Sizes(**FULL_SIZE), native_precision())
            races = [*gpu_rows.encoding(load), gpu_rows.step(load)]
    return {
        "device": torch.cuda.get_device_name(),
        "cores": cores(),
        "torch": torch.__version__,
        "precision": native_precision(),
        "seconds": time.perf_counter() - started,
        "contracts": [asdict(verdict) for verdict in verdicts],
        "timings": [asdict(race) | {"ratio": race.ratio} for race in races],
    }


def faults(result: dict[str, Any]) -> list[str]:
    return [f"{one['method']} ({one['scenario']}): {one['fault']}" for one in result["contracts"] if one["fault"]]


def timing_table(result: dict[str, Any], style: str = "simple") -> str:
    rows = [
        [race["work"], *(f"{race['images_per_second'][side]:,.0f}" for side in _SIDES), f"{race['ratio']:.2f}"]
        for race in result["timings"]
    ]
    return str(tabulate(rows, ["Images a second", *_SIDES, "Ratio"], style, disable_numparse=True))


def render(result: dict[str, Any]) -> str:
    parts = [f"{result['device']}, {result['cores']} cores, torch {result['torch']}, {result['seconds']:.0f} s"]
    if tried := len(result["contracts"]):
        broken = faults(result)
        parts += [f"{tried - len(broken)} of {tried} methods meet their contract.", *broken]
    if result["timings"]:
        parts += [f"CLIP ViT-B/16 with random weights, in {result['precision']}:", timing_table(result)]
    return "\n\n".join(parts)
