"""A graph's large tensors as files that are named by their content, so that two exports share the frozen ones."""

import hashlib
from pathlib import Path

from keepsight.artifacts.bundle import WEIGHTS
from keepsight.artifacts.storage import write_bytes

_SMALL = 4096  # bytes. Such a tensor stays in the graph, where ONNX Runtime needs those that hold shapes.


def set_apart(graph: Path) -> None:
    """The graph then refers to them as ONNX's external data, which any runtime finds by itself."""
    import onnx
    from onnx.external_data_helper import set_external_data

    model = onnx.load(graph)
    for tensor in model.graph.initializer:
        if len(content := tensor.raw_data) > _SMALL:
            name = f"{WEIGHTS}/{hashlib.sha256(content).hexdigest()[:32]}"
            write_bytes(graph.parent / name, content)
            set_external_data(tensor, name, offset=0, length=len(content))
            tensor.ClearField("raw_data")
    write_bytes(graph, model.SerializeToString())
    graph.with_name(f"{graph.name}.data").unlink(missing_ok=True)
