"""A project as a source of models for the server."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic

from keepsight.artifacts.layout import Layout
from keepsight.commands.export import ask_last_run
from keepsight.pipeline import origins
from keepsight.pipeline.fingerprints import Fingerprints
from keepsight.pipeline.finished import Finished
from keepsight.pipeline.run_note import DETAILS
from keepsight.service.following import Loaded
from keepsight.service.torch_runtime import TorchModel

_ORIGIN = origins.file_of("metrics")  # with DETAILS, it tells one run from another


@dataclass(frozen=True)
class ProjectSource(Generic[Loaded]):
    layout: Layout
    read: Callable[[Finished, str], Loaded]  # from a run and its version

    def version(self) -> str | None:
        with suppress(OSError):  # a run removes them
            hashes = Fingerprints(self.layout).of_files([DETAILS, _ORIGIN])
            return _version(hashes) if DETAILS in hashes else None
        return None

    def load(self) -> Loaded:
        return ask_last_run(self.layout, lambda run: self.read(run, _version(run.note.files)))


def plain_model(run: Finished, version: str) -> TorchModel:
    return TorchModel(run.bundle, trust_code=True, version=version)


def _version(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256(f"{hashes.get(DETAILS)} {hashes.get(_ORIGIN)}".encode()).hexdigest()[:12]
