"""Start a stage as several processes, through accelerate, and see that they end together."""

import logging
import os
import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from accelerate.commands.launch import launch_command, launch_command_parser
from accelerate.utils import patch_environment
from torch import cuda
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from keepsight.distributed.device import device
from keepsight.distributed.parallel import cores
from keepsight.distributed.roles import LAUNCHED
from keepsight.distributed.splitting import joined
from keepsight.errors import OUT_OF_MEMORY, KeepsightError
from keepsight.params import read_document


def launch(module: str, arguments: Sequence[str], processes: int, config: Path) -> None:
    """Run this machine's share of `processes`. `config` is accelerate's own, and is used if it exists."""
    machines = int(read_document(config).get("num_machines", 1)) if config.is_file() else 1
    here, uneven = divmod(processes, machines)
    if uneven:
        raise KeepsightError(f"`processes` counts all machines, so make it a multiple of {machines}.")
    on_cards = device().type == "cuda"
    if on_cards and here > cuda.device_count():
        raise KeepsightError(f"`processes` asks for {here} GPUs here, and there are {cuda.device_count()}. Lower it.")
    alone = ["--num_machines=1", "--main_process_port=0"]  # port 0 takes a free one
    options = [
        *([f"--config_file={config}"] if config.is_file() else alone),
        *("--multi_gpu", "--mixed_precision=no", "--dynamo_backend=no"),  # the first means torchrun, also on CPUs
        f"--num_processes={processes}",
        f"--num_cpu_threads_per_process={max(min(cores(), _threads_allowed()) // here, 1)}",
    ]
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    try:
        with patch_environment(**{LAUNCHED: "1", "ACCELERATE_USE_CPU": str(not on_cards)}):
            launch_command(launch_command_parser().parse_args([*options, "--module", module, *arguments]))
    except ChildFailedError as error:
        killed = any(failure.exitcode == -signal.SIGKILL for failure in error.failures.values())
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


def _end_with(launcher: int) -> None:
    while os.getppid() == launcher:
        time.sleep(0.5)
    os._exit(1)


def _threads_allowed() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or cores())
