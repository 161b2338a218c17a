"""The choice of a device, and torch's switches, with stand-ins for the driver's answers."""

import os
from datetime import timedelta
from unittest import mock

import pytest
import torch
from accelerate import PartialState
from torch.backends import cuda, cudnn
from torch.utils.data import TensorDataset

from keepsight.distributed import device as devices
from keepsight.distributed.device import device, strict
from keepsight.distributed.roles import LAUNCHED
from keepsight.errors import KeepsightError
from keepsight.learning.trainer import Phase, Trainer

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update it.")


@pytest.fixture
def card(monkeypatch):
    """The driver counts one card. The result stands for the question about its compute capability."""
    capability = mock.Mock(return_value=(9, 0))
    monkeypatch.setattr("accelerate.utils.imports.get_torch_accelerator_backend", lambda: ("cuda", torch.cuda))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    devices._usable.cache_clear()
    with mock.patch.dict(os.environ, ACCELERATE_USE_CPU="false"):
        yield capability
    devices._usable.cache_clear()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [(OLD_DRIVER, "too old (found version 12040). See"), ((7, 0), "7.0, and this torch needs 7.5"), ((7, 5), None)],
)
def test_a_card_that_torch_cannot_use_gives_the_cpu_and_says_so_once(card, capsys, answer, reason):
    card.side_effect = [answer]
    assert [device().type, device().type] == ["cpu" if reason else "cuda"] * 2
    said = capsys.readouterr().err
    assert said.count(reason) == 1 if reason else not said


def switches():
    parts = (cuda.matmul, cudnn.conv, cudnn.rnn)
    deterministic = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    return (*deterministic, cudnn.benchmark, *(part.fp32_precision for part in parts))


STRICT = (True, False, False, "ieee", "ieee", "ieee")


def older_switches():
    torch.use_deterministic_algorithms(True, warn_only=True)
    cudnn.benchmark = cuda.matmul.allow_tf32 = True
    return lambda: (switches(), cuda.matmul.allow_tf32, cudnn.allow_tf32)


def newer_switches():
    cuda.matmul.fp32_precision, cudnn.rnn.fp32_precision = "tf32", "ieee"
    return switches


@pytest.mark.parametrize("callers", [lambda: switches, older_switches, newer_switches])
def test_strict_holds_until_the_last_one_leaves_and_puts_the_callers_switches_back(card, callers):
    first, second = strict(), strict()
    with devices._set_switches():  # which protects the other tests from this caller
        torch.use_deterministic_algorithms(False)
        cudnn.allow_tf32 = True
        read = callers()
        before = read()
        device()
        assert read() == before
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)  # out of order, as two threads may
        assert switches() == STRICT
        assert not (cudnn.allow_tf32 or cuda.matmul.allow_tf32)
        second.__exit__(ValueError, ValueError(), None)
        assert read() == before


def test_strict_leaves_a_cpu_alone():
    before = switches()
    with mock.patch.dict(os.environ, ACCELERATE_USE_CPU="true"), strict():
        assert switches() == before != STRICT


def fit(weight):
    examples, optimizer = TensorDataset(torch.ones(2)), torch.optim.SGD([weight], 0.5)
    Trainer("task", torch.nn.Module()).fit(Phase("fit", 1, 2), examples, lambda x: (weight * x).sum(), optimizer)


def test_the_backward_pass_is_strict(card, monkeypatch):
    monkeypatch.setattr("keepsight.learning.trainer.device", lambda: torch.device("cpu"))
    weight, seen, before = torch.zeros((), requires_grad=True), [], switches()
    weight.register_hook(lambda _: seen.append(switches()))
    fit(weight)
    assert (seen, switches()) == ([STRICT], before)


@pytest.fixture
def groups(monkeypatch):
    """Stands for the start of a process group, in a process where accelerate has no state yet."""
    start = mock.Mock(side_effect=ConnectionError)
    monkeypatch.setattr(torch.distributed, "init_process_group", start)
    monkeypatch.setattr(PartialState, "_shared_state", {})
    with mock.patch.dict(os.environ, ACCELERATE_USE_CPU="true", MASTER_ADDR="127.0.0.1"):
        yield start


@pytest.mark.parametrize("variable", ["LOCAL_RANK", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_a_clusters_variables_do_not_make_a_process_wait_for_peers(groups, variable):
    os.environ[variable] = "2"
    fit(weight := torch.zeros(()))
    assert weight == -1
    assert not groups.called
    assert not PartialState._shared_state  # which is the caller's to set up


def test_launched_processes_wait_as_long_as_the_user_says(groups):
    os.environ.update({LAUNCHED: "1", "LOCAL_RANK": "0", "WORLD_SIZE": "2"})
    for minutes, expected in (("", timedelta(hours=12)), ("5", timedelta(minutes=5))):
        os.environ[devices.TIMEOUT] = minutes
        PartialState._shared_state.clear()
        with pytest.raises(ConnectionError):
            device()
        assert groups.call_args.kwargs["timeout"] == expected
    os.environ[devices.TIMEOUT] = "1h"
    with pytest.raises(KeepsightError, match="whole number of minutes"):
        device()
