"""Start a stage as several processes, through accelerate, and see that they end together."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import launch_command, launch_command_parser
from accelerate.utils import patch_environment
from torch import cuda
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from keepsight.distributed.device import accelerator_state, device, timeout
from keepsight.distributed.parallel import cores
from keepsight.distributed.roles import LAUNCHED
from keepsight.distributed.splitting import joined
from keepsight.errors import OUT_OF_MEMORY, KeepsightError
from keepsight.params import read_document

_ALONE = "distributed_type: MULTI_GPU\nnum_machines: 1\nmain_process_port: 0\n"  # port 0 takes a free one
_KILLED = -9  # the exit code after SIGKILL, which `signal` lacks on Windows


def launch(module: str, arguments: Sequence[str], processes: int, config: Path) -> None:
    """Run this machine's share of `processes`. `config` is accelerate's own, and is used if it exists."""
    timeout()  # a mistake in it is reported once, and not by every process
    with tempfile.TemporaryDirectory() as scratch:
        if not config.is_file():  # accelerate would read the user's own, which is meant for other work
            config = Path(scratch) / config.name
            config.write_text(_ALONE, encoding="utf-8")
        _launch([*_options(processes, config), "--module", module, *arguments])


def _options(processes: int, config: Path) -> list[str]:
    settings = read_document(config)
    machines, cards = settings.get("num_machines", 1), settings.get("gpu_ids")
    if not isinstance(machines, int) or machines < 1:
        raise KeepsightError(f"`num_machines` in {config.name} must be a whole number, 1 or more.")
    here, uneven = divmod(processes, machines)
    if uneven:
        raise KeepsightError(f"`processes` counts all machines, so make it a multiple of {machines}.")
    try:
        load_config_from_file(str(config))
    except (ValueError, TypeError) as error:
        raise KeepsightError(f"accelerate cannot use {config.name}: {error}") from error
    on_cards = device().type == "cuda"
    if on_cards and here > cuda.device_count():
        raise KeepsightError(f"`processes` asks for {here} GPUs here, and there are {cuda.device_count()}. Lower it.")
    cards = "all" if cards is None or not on_cards else ",".join(map(str, cards)) if isinstance(cards, list) else cards
    if cards != "all" and here > (named := len(str(cards).split(","))):
        raise KeepsightError(
            f"`processes` asks for {here} GPUs here, and `gpu_ids` in {config.name} names {named}. Change one of them."
        )
    return [
        *(f"--config_file={config}", f"--gpu_ids={cards}", f"--num_machines={machines}"),
        *("--multi_gpu", "--mixed_precision=no", "--dynamo_backend=no"),  # the first means torchrun, also on CPUs
        f"--num_processes={processes}",
        f"--num_cpu_threads_per_process={max(min(cores(), _threads_allowed()) // here, 1)}",
    ]


def _launch(options: Sequence[str]) -> None:
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    try:
        with patch_environment(**{LAUNCHED: "1", "ACCELERATE_USE_CPU": str(device().type != "cuda")}):
            launch_command(launch_command_parser().parse_args(options))
    except ChildFailedError as error:
        killed = any(failure.exitcode == _KILLED for failure in error.failures.values())
        raise KeepsightError(
            f"A process was killed, and the others were stopped. If memory ran out: {OUT_OF_MEMORY}"
            if killed
            else "A process failed, as it says above, and the others were stopped."
        ) from error


def join(work: str) -> None:
    """In a launched process: meet the others, and make sure that all were given the same `work`."""
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    if len(set(joined([work]))) > 1:
        raise KeepsightError("The machines are at different stages, or differ in params. Bring them to the same state.")


def leave() -> None:
    """In a launched process that has done its work. Threads that still talk to the others can abort it as it exits."""
    joined([])
    accelerator_state().destroy_process_group()


def _end_with(launcher: int) -> None:
    while os.getppid() == launcher:
        time.sleep(0.5)
    os._exit(1)


def _threads_allowed() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or cores())
