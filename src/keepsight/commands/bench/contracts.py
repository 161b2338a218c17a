"""Every built-in method's contract on this machine's device, several at a time."""

import contextlib
import io
import multiprocessing
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

from keepsight.distributed.parallel import cores
from keepsight.learning.configuration import method_files
from keepsight.params import SCENARIOS, Scenario
from keepsight.pipeline.release import HOME
from keepsight.progress import track
from keepsight.testing import check_method

_FRAMES = 6  # of a crash's traceback
_MOST_WORKERS = 8  # each holds about 1 GB of the card's memory, and 2 GB of the machine's


@dataclass(frozen=True)
class Verdict:
    scenario: Scenario
    method: str
    fault: str | None


def every_method() -> list[tuple[Scenario, str]]:
    return [(scenario, name) for scenario in SCENARIOS for name in method_files(HOME / "gin", scenario)]


def verdicts(methods: Sequence[tuple[Scenario, str]]) -> list[Verdict]:
    """A tiny model leaves a card nearly idle, so several processes share it."""
    context, workers = multiprocessing.get_context("spawn"), min(cores(), _MOST_WORKERS, len(methods))
    with ProcessPoolExecutor(workers, context, torch.set_num_threads, (1,)) as pool:
        return list(track(pool.map(verdict, *zip(*methods, strict=True)), "contracts", len(methods), "method"))


def verdict(scenario: Scenario, method: str) -> Verdict:
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            check_method(method, scenario, HOME)
    except AssertionError as error:
        return Verdict(scenario, method, str(error))
    except Exception:  # a crash is a finding too, and the other methods still have to be tried
        return Verdict(scenario, method, traceback.format_exc(limit=-_FRAMES))
    return Verdict(scenario, method, None)
