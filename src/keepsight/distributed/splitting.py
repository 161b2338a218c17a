"""Splitting a batch over processes and micro-batches, with the result that the whole batch would give.

Every process runs the same program on the same random stream. Only `split` and `own_rows` set them apart. So a
loss always sees the whole batch, and a method has no code for contrastive negatives, queues or class statistics.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from keepsight.distributed.device import accelerator_state, device
from keepsight.distributed.roles import is_launched
from keepsight.errors import KeepsightError

Rows = TypeVar("Rows", bound=Tensor | tuple[Tensor, ...])  # with one row for each row of the batch
T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    """The rows of a batch that are being worked on."""

    rows: range
    total: int
    counts: bool = True  # False for work that repeats other work


_part: ContextVar[Part | None] = ContextVar("part", default=None)


def processes() -> int:
    """Those that would share a batch: 1 inside a part, which is never split again."""
    return int(accelerator_state().num_processes) if is_launched() and _part.get() is None else 1


def share(total: int) -> range:
    """This process's rows of a batch. The last processes may have none."""
    size = -(-total // processes())
    start = size * _rank() if processes() > 1 else 0
    return range(total)[start : start + size]


def split(work: Callable[..., Rows], *columns: Any, micro_batch: int | None = None, piece: int | None = None) -> Rows:
    """`work(*columns)`, for work that treats each row by itself, and draws only by `noise_for_rows`.

    Micro-batches keep no activations. The backward pass runs each once more, and adds up their gradients.
    Without them, rows go a `piece` at a time, which keeps all activations and is only a matter of speed.
    """
    total = len(columns[0])
    step = micro_batch or piece or total
    if _part.get() or (processes() == 1 and total <= step):
        return work(*columns)
    own = share(total)
    rows = own or range(1)  # a process without rows still has to draw, and to take part in the backward pass
    parts = [Part(rows[start : start + step], total, bool(own)) for start in range(0, len(rows), step)]
    pieces, twice = [], bool(micro_batch) and len(parts) > 1 and torch.is_grad_enabled()
    for part in parts:
        with _rewinding(part is not parts[-1]):
            pieces.append(_run(work, part, columns, twice))
    joined: Rows = _accelerate().concatenate(pieces)
    if processes() > 1:
        joined = _accelerate().recursively_apply(lambda one: _Gather.apply(one[: len(own)], total), joined)
    return joined


@contextmanager
def own_rows(total: int) -> Iterator[slice]:
    """For work whose results are sums: this process's rows, to be worked on alone. Then combine by `summed`."""
    rows = share(total)
    with _inside(Part(rows, total) if processes() > 1 else _part.get()):
        yield slice(rows.start, rows.stop)


def noise_for_rows(draw: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """`draw(like)`, as the rows in hand would get it in the whole batch."""
    part = _part.get()
    if part is None or len(like) != len(part.rows):
        return draw(like)
    return draw(like.new_empty(part.total, *like.shape[1:]))[part.rows.start : part.rows.stop]


@contextmanager
def own_stream(seed: int) -> Iterator[None]:
    """Random numbers on the CPU that depend on `seed` alone, and leave the shared stream as it is."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def repeating() -> AbstractContextManager[None]:
    """A context in which the present part can be worked on again later."""
    part = _part.get()
    return _inside(part and replace(part, counts=False))


def counts() -> bool:
    """Whether the work in hand belongs in a total over all processes."""
    part = _part.get()
    return part.counts if part else _rank() == 0


def summed(value: Tensor) -> Tensor:
    """Over the processes."""
    return _accelerate().reduce(value.to(device()), "sum") if processes() > 1 else value


def joined(items: Sequence[T]) -> list[T]:
    """Every process's items, in the order of the processes. It also waits for all of them."""
    return list(_accelerate().gather_object(list(items)) if processes() > 1 else items)


def _accelerate() -> Any:
    from accelerate import utils  # a command that only checks a method's settings does without it

    return utils


def require_one_stream() -> None:
    """Processes whose random streams had parted would pair one batch's features with another's labels."""
    if processes() > 1 and len(set(joined([_random_state()]))) > 1:
        raise KeepsightError(
            "The processes drew different random numbers. Inside a tower, a method must draw them by "
            "`noise_for_rows`: see docs/new-method.md. Or set `processes: 1`."
        )


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """A parameter that got no gradient in any process still has none."""
    if processes() == 1:
        return
    used = summed(torch.tensor([float(one.grad is not None) for one in parameters])).tolist()
    live = [one for one, users in zip(parameters, used, strict=True) if users]
    flat = torch.cat([(torch.zeros_like(one) if one.grad is None else one.grad).flatten() for one in live])
    for one, gradient in zip(live, (summed(flat) / processes()).split([one.numel() for one in live]), strict=True):
        one.grad = gradient.view_as(one)


class _Gather(torch.autograd.Function):
    """Each process's rows -> all rows. Gradients are those of the sum of all processes' losses."""

    @staticmethod
    def forward(context: Any, own: Tensor, total: int) -> Tensor:
        context.rows = share(total)
        if 0 in own.shape[1:]:  # such as the inner features of a tower without taps, which NCCL's gather refuses
            return own.new_empty(total, *own.shape[1:])
        padding = own.new_zeros(-(-total // processes()) - len(own), *own.shape[1:])
        rows: Tensor = _accelerate().gather(torch.cat([own, padding]))[:total]
        return rows

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _accelerate().reduce(gradient.contiguous(), "sum")[context.rows.start : context.rows.stop], None


def _run(work: Callable[..., Rows], part: Part, columns: Sequence[Any], twice: bool) -> Rows:
    given = [column[part.rows.start : part.rows.stop] for column in columns]
    if not twice:
        with _inside(part):
            return work(*given)
    runs = count()

    def again(anchor: Tensor, *given: Any) -> Any:
        with _inside(replace(part, counts=False) if next(runs) else part):
            return _accelerate().recursively_apply(lambda one: one + anchor, work(*given))

    # The reentrant kind runs without gradients first, so that not even a method's hooks hold on to activations.
    # It needs an input with a gradient, which pixels are not.
    result: Rows = checkpoint(again, torch.zeros((), device=device(), requires_grad=True), *given, use_reentrant=True)
    return result


@contextmanager
def _inside(part: Part | None) -> Iterator[None]:
    token = _part.set(part)
    try:
        yield
    finally:
        _part.reset(token)


def _rewinding(wanted: bool) -> AbstractContextManager[None]:
    kind = device().type
    return torch.random.fork_rng([] if kind == "cpu" else [device()], enabled=wanted, device_type=kind)


def _random_state() -> bytes:
    """A card has a generator of its own, beside the CPU's."""
    states = [torch.get_rng_state()]
    if (place := device()).type != "cpu":
        states.append(torch.get_device_module(place.type).get_rng_state(place))
    return torch.cat(states).numpy().tobytes()


def _rank() -> int:
    return int(accelerator_state().process_index) if is_launched() else 0
