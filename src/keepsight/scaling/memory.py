"""The two params that trade time for memory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Memory:
    micro_batch: int | None = None  # the most images or texts in a tower at once, in each process
    checkpointing: bool = False  # keep only each block's input for the backward pass


UNLIMITED = Memory()
