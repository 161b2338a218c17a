"""An export's ONNX graph, with the answers of `Model.predict`. It imports no torch."""

import hashlib
import mmap
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from keepsight.artifacts import export_digests
from keepsight.artifacts.bundle import GRAPH_FILE, WEIGHTS, About
from keepsight.distributed.parallel import cores
from keepsight.errors import KeepsightError
from keepsight.metrics.answers import likeliest, tagged
from keepsight.metrics.arrays import Array
from keepsight.pictures.preparation import Preparation
from keepsight.service.served import Ask, Row, Served


class OnnxModel(Served):
    runtime = "onnx"

    def __init__(self, folder: Path, about: About, digests: Mapping[str, str], version: str) -> None:
        super().__init__(about, version)
        self._session = _session(folder, digests)
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._preparation = Preparation.from_json(self._session.get_modelmeta().custom_metadata_map["preparation"])
        self._names = about.names
        self._ids: dict[str, str] = {}
        for name, own_id in zip(self._names, about.own_ids, strict=False):
            self._ids.setdefault(name, own_id)

    def require_answerable(self, ask: Ask) -> None:
        super().require_answerable(ask)
        if ask.reject_rate and "novelty" not in self._outputs:
            raise KeepsightError(
                "This ONNX graph has no output `novelty`, so it cannot reject. Serve a whole export with --torch."
            )

    def _prepare(self, content: bytes) -> Array:
        return self._preparation(content)

    def _answer(self, images: list[Array], ask: Ask) -> list[Row]:
        outputs = self._session.run(None, {self._input: np.stack(images)})
        rows = []
        for values in zip(*outputs, strict=True):
            found = dict(zip(self._outputs, values, strict=True))
            rows.append(self._tags(found) if "present" in found else self._label(found, ask))
        return rows

    def _tags(self, found: Mapping[str, Array]) -> Row:
        return tagged(self._names, found["probabilities"], found["probabilities"], found["present"])

    def _label(self, found: Mapping[str, Array], ask: Ask) -> Row:
        is_rejected = ask.reject_rate is not None and float(found["novelty"]) > 1 - ask.reject_rate
        row = self._with_id(None if is_rejected else self._names[found["probabilities"].argmax()])
        if ask.top:
            first = likeliest(self._names, found["probabilities"], found["probabilities"], ask.top)
            row["top"] = [self._with_id(entry["label"]) | entry for entry in first]
        if "novelty" in found:
            row["novelty"] = float(found["novelty"])
        return row

    def _with_id(self, name: str | None) -> Row:
        return {"label": name, "id": self._ids.get(name or "")}


def _session(folder: Path, digests: Mapping[str, str]) -> Any:
    """Given a path, ONNX Runtime would keep the weights' files mapped, and crash when one is written over."""
    weights = [name for name in digests if name.startswith((f"{WEIGHTS}/", f"{GRAPH_FILE}."))]
    missing = [name for name in weights if not (folder / name).is_file()]
    if missing and (folder / GRAPH_FILE).is_file():
        raise KeepsightError(
            f"The export {folder} lacks {len(missing)} file(s) of weights, such as {missing[0]}. If it is an update, "
            "copy it over the export that it was made for. If not, copy it again."
        )
    export_digests.require_present(folder, GRAPH_FILE)
    with ExitStack() as stack:
        contents = {name: stack.enter_context(_mapped(folder / name)) for name in (GRAPH_FILE, *weights)}
        with ThreadPoolExecutor(cores()) as pool:
            for name, digest in zip(contents, pool.map(hashlib.sha256, contents.values()), strict=True):
                if digest.hexdigest() != digests[name]:
                    raise export_digests.damaged(folder / name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the decoders need the cores in between
        if weights:
            buffers = [contents[name] for name in weights]
            options.add_external_initializers_from_files_in_memory(weights, buffers, list(map(len, buffers)))
        return onnxruntime.InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError as error:  # it is empty
            raise export_digests.damaged(path) from error
