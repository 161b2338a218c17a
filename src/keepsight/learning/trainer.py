"""The one training loop."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor, nn

from keepsight.distributed.device import device, strict
from keepsight.distributed.parallel import prefetched
from keepsight.distributed.splitting import average_gradients, joined, processes, require_one_stream, summed
from keepsight.errors import KeepsightError
from keepsight.learning import warmup
from keepsight.learning.observers import UNOBSERVED, Observers, Step
from keepsight.learning.phase_state import PhaseState
from keepsight.learning.warmup import Schedule as Schedule
from keepsight.progress import say, track

if TYPE_CHECKING:
    from accelerate import Accelerator

Terms = Tensor | Mapping[str, Tensor]  # one number, or the terms of a sum by name, each of which gets a curve
# A loss may yield the parts of a sum. Each is differentiated at once, so memory holds one part's graph.
Loss = Callable[..., Terms | Iterator[Terms]]


class Examples(Protocol):
    """Training data that is indexed by a batch of positions, as a `TensorDataset` is."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: Any, /) -> tuple[Any, ...]: ...


def constant(step: int, steps: int) -> float:
    return 1.0


def warm_cosine(warmup_steps: int, fixed: bool = False) -> Schedule:
    """A linear rise over `warmup_steps`, then half a cosine.

    A phase with fewer steps never reaches the full rate if the rise is `fixed`. Otherwise the rise is shortened to fit.
    """

    def factor(step: int, steps: int) -> float:
        warmup = warmup_steps if fixed else min(warmup_steps, steps)
        if step < warmup:
            return (step + 1) / warmup
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2 if step < steps else 0.0

    return factor


def one_cycle(step: int, steps: int) -> float:
    """From 1/25 up to 1 in the first 30% of the steps, and down to nearly 0, each along half a cosine."""
    peak = 0.3 * steps - 1
    if step < peak:
        return 1 + (1 / 25 - 1) * (1 + math.cos(math.pi * step / peak)) / 2
    return 4e-6 + (1 - 4e-6) * (1 + math.cos(math.pi * (step - peak) / (steps - 1 - peak))) / 2


def step_decay(milestones: Sequence[int], epochs: int) -> Schedule:
    """A tenth of the rate after each milestone, counted in finished epochs out of `epochs`."""
    return lambda step, steps: 0.1 ** sum(step * epochs >= milestone * steps for milestone in milestones)


@dataclass(frozen=True)
class Phase:
    """One run of the loop. The name labels its progress bar and its loss curve."""

    name: str
    epochs: int
    batch_size: int
    schedule: Schedule = constant
    extra_step: bool = False  # one more, on the first batch of a new shuffle, unless the schedule has reached 0
    max_gradient_norm: float | None = None  # a longer gradient, of all parameters together, is scaled down to this


class Trainer:
    """Runs the phases of one task, and keeps their losses."""

    def __init__(
        self,
        title: str,
        learned: nn.Module,
        fits_warmup: bool = False,
        observers: Observers = UNOBSERVED,
        passes: Counter[str] | None = None,
    ) -> None:
        """With `fits_warmup`, a warm-up is shortened where it would take more than half of a phase.

        `passes` is the backbone's count, which a resumed phase brings up to date.
        """
        self.losses: dict[str, list[float]] = {}
        self.log: dict[str, Any] = {}  # what a method decided, as JSON values, for the checkpoint and the report
        self.tuning: dict[str, Any] = {}  # how this task was tuned, as `tuning_used` reads it from the checkpoint
        self.title = title
        self._fits_warmup = fits_warmup
        self._learned, self._observers = learned, observers
        self._passes: Counter[str] = Counter() if passes is None else passes
        self._trained: set[Tensor] = set()

    @cached_property
    def accelerator(self) -> "Accelerator":
        """For a method that asks for one. The loop does not, because it would join any job that a cluster announces."""
        from accelerate import Accelerator

        return Accelerator(mixed_precision="no", cpu=device().type == "cpu")  # the backbone autocasts

    @property
    def trainable_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self._trained)

    def fit(
        self,
        phase: Phase,
        examples: Examples,
        loss: Loss,
        optimizer: torch.optim.Optimizer,
        after_epoch: Callable[[], None] | None = None,
        kept: dict[str, Any] | None = None,
    ) -> None:
        """Minimise `loss(*batch)`. Only the optimizer's parameters get gradients, as the mean over processes.

        A snapshot has the optimizer, its parameters, and the tensors of `learned`. Anything else that `loss` or
        `after_epoch` changes belongs in `kept`, as tensors and plain values. A resumed phase replaces its entries.
        """
        steps = phase.epochs * math.ceil(len(examples) / phase.batch_size)
        schedule = self._schedule(phase, steps)
        taken = steps + bool(phase.extra_step and steps and schedule(steps, steps))
        # A stream of its own, so that the order of examples does not depend on what `loss` draws.
        shuffler = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        order = (
            positions
            for _ in range(phase.epochs + 1)
            for positions in torch.randperm(len(examples), generator=shuffler).split(phase.batch_size)
        )
        rates = [group["lr"] for group in optimizer.param_groups]
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        state = PhaseState(self._learned, optimizer, [self.log, {} if kept is None else kept], self._passes)
        self._resume(phase, state, taken, shuffler.initial_seed())
        done, snapshots = len(state.steps), self._observers.snapshots
        fetched = prefetched(lambda positions: (len(positions), examples[positions]), islice(order, done, taken))
        bar = track(fetched, f"{self.title}, {phase.name}", taken, "step", done)
        with self._training(parameters):
            started = time.perf_counter()
            for step, (size, batch) in enumerate(bar, done):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * schedule(step, steps)
                total, terms = _differentiate(loss(*_on_device(batch)), parameters)
                if not math.isfinite(total):
                    raise KeepsightError(
                        f"The loss became {total} in {self.title}, {phase.name}. Lower the learning rate."
                    )
                if phase.max_gradient_norm is not None:
                    nn.utils.clip_grad_norm_(parameters, phase.max_gradient_norm)
                optimizer.step()
                optimizer.zero_grad()
                require_one_stream()
                if after_epoch and step < steps and (step + 1) * phase.epochs % steps == 0:
                    after_epoch()
                seconds = time.perf_counter() - started
                state.steps.append(Step(total, terms, float(optimizer.param_groups[0]["lr"]), size, seconds))
                self._record(phase, state.steps[-1])
                bar.set_postfix_str(f"loss {total:.4g}", refresh=False)
                if snapshots and snapshots.is_due(is_last_step=step + 1 == taken):
                    snapshots.save(state.taken(), sum(one.seconds for one in state.steps))
                started = time.perf_counter()
        if taken:
            self._trained.update(parameters)

    def gradients(self, parameters: list[Tensor], loss: Callable[..., Tensor], batch: Sequence[Tensor]) -> list[Tensor]:
        """The gradients of `loss(*batch)`, with no step taken."""
        with self._training(parameters):
            loss(*_on_device(batch)).backward()
            average_gradients(parameters)
        found = [torch.zeros_like(one) if one.grad is None else one.grad for one in parameters]
        for parameter in parameters:
            parameter.grad = None
        return found

    def _schedule(self, phase: Phase, steps: int) -> Schedule:
        if self._fits_warmup and (shortened := warmup.shortened(phase.schedule, steps)):
            self.tuning["warmup"] = "shortened"
            return shortened
        if warmup.ends_within_warmup(phase.schedule, steps):
            self.tuning["warmup"] = "unfinished"
        return phase.schedule

    def _resume(self, phase: Phase, state: PhaseState, steps: int, seed: int) -> None:
        """The seed shows that the random stream has come to this phase as it did in the earlier run."""
        snapshots = self._observers.snapshots
        if snapshots and (saved := snapshots.begin(f"{self.title}, {phase.name}, {steps} steps, seed {seed}")):
            state.restore(saved)
            say(f"Resuming {self.title}, {phase.name}, after step {len(state.steps)} of {steps}.")
            for step in state.steps:
                self._record(phase, step)

    def _record(self, phase: Phase, step: Step) -> None:
        self.losses.setdefault(phase.name, []).append(step.loss)
        if self._observers.on_step:
            self._observers.on_step(self.title, phase.name, step)

    @contextmanager
    def _training(self, parameters: list[Tensor]) -> Iterator[None]:
        self._learned.requires_grad_(False).train()
        for parameter in parameters:
            parameter.requires_grad_(True)
        try:
            with torch.enable_grad(), strict():
                yield
        finally:
            self._learned.eval()
            for parameter in parameters:
                parameter.requires_grad_(False)


def _on_device(batch: Sequence[Tensor]) -> Any:
    from accelerate.utils import send_to_device  # a command that only checks a method's settings does without it

    return send_to_device(batch, device())


def _differentiate(loss: Terms | Iterator[Terms], parameters: list[Tensor]) -> tuple[float, dict[str, float]]:
    """Give the parameters their gradients. Returns the loss and its named terms, as means over the processes."""
    total, named = 0.0, []
    for part in [loss] if isinstance(loss, Tensor | Mapping) else loss:
        whole = total_of(part)
        whole.backward()
        total += whole.item()
        if isinstance(part, Mapping):
            named += [(name, term.item()) for name, term in part.items()]
    average_gradients(parameters)
    terms: dict[str, float] = {}
    for name, value in joined(named):
        terms[name] = terms.get(name, 0.0) + value / processes()
    return summed(torch.tensor(total, dtype=torch.float32)).item() / processes(), terms


def total_of(terms: Terms) -> Tensor:
    return terms if isinstance(terms, Tensor) else reduce(torch.add, terms.values())
