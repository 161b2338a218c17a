"""An export's folder as a source of models."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from keepsight.artifacts import bundle, checkpoint
from keepsight.artifacts.bundle import Bundle
from keepsight.artifacts.storage import digest
from keepsight.errors import KeepsightError
from keepsight.service.served import Served


@dataclass(frozen=True)
class ExportSource:
    folder: Path  # it may be a link, which is followed anew for each model
    with_torch: bool = False  # also if the export has a graph
    trust_code: bool = False

    def version(self) -> str | None:
        # The first has the digests of all other files, except in an export of release 0.3.0 or earlier.
        files = [self.folder / bundle.INFO_FILE, *self.folder.glob(f"{bundle.CHECKPOINT}/{checkpoint.INFO_FILE}")]
        with suppress(OSError):
            return digest(*files)[:12]
        return None

    def load(self) -> Served:
        version = self.version()
        about, digests = bundle.read_info(self.folder)
        model: Served
        if digests and bundle.has_prepared_graph(digests) and not self.with_torch:
            from keepsight.service.onnx_runtime import OnnxModel

            model = OnnxModel(self.folder, about, digests, version or "")
        else:
            model = self._with_torch(version or "")
        if self.version() != version:
            raise KeepsightError(f"{self.folder} was replaced while it was read.")
        return model

    def _with_torch(self, version: str) -> Served:
        exported = Bundle.of_export(self.folder)
        try:
            from keepsight.service.torch_runtime import TorchModel
        except ModuleNotFoundError as error:
            raise KeepsightError(
                f"Serving {self.folder} needs {error.name}. Install Keepsight with its dependencies, or export the "
                "model with --onnx-only."
            ) from error
        exported.require_undamaged()
        # The learned tensors stay mapped from their file, so it must be one that nobody writes over.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            private = shutil.copytree(exported.checkpoint, Path(scratch, "checkpoint"), copy_function=shutil.copyfile)
            return TorchModel(replace(exported, checkpoint=private), self.trust_code, version)
