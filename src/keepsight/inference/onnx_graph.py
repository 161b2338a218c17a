"""A trained classifier or tagger as one ONNX graph from pixels to probabilities, checked against the model itself."""

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from keepsight.artifacts.bundle import GRAPH_FILE
from keepsight.artifacts.images import Blob
from keepsight.artifacts.storage import write_text
from keepsight.errors import KeepsightError
from keepsight.inference import onnx_int8, onnx_preparation, onnx_requirements, onnx_weights
from keepsight.inference.model import Model
from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import Method, MultiLabelMethod, required_factor
from keepsight.learning.novelty import NoveltyTest
from keepsight.learning.scorer import FeatureScorer
from keepsight.learning.tagging import Demand, final_logits, tag_logits
from keepsight.metrics.arrays import Array
from keepsight.pictures.preparation import Preparation

CLASSES_FILE, IDS_FILE = "classes.txt", "ids.txt"
THRESHOLDS_FILE = "thresholds.txt"  # a tagger's, with a line for each of the classes
# Up to release 0.4.0 it was `images`. A script of that time prepares them otherwise, and so must fail.
INPUT = "prepared_images"
TOLERANCE = 0.01  # of a probability
INT8_TOLERANCE = 0.1  # as a mean over the images, since rounding can move a close call far


class _Probabilities(nn.Module):
    def __init__(self, scorer: nn.Module, factor: float) -> None:
        super().__init__()
        self.scorer, self.factor = scorer, factor

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [N, size, size, 3] -> [N, C]."""
        scores: Tensor = self.scorer(images.permute(0, 3, 1, 2))
        return (self.factor * scores).softmax(1)


class _WithNovelty(nn.Module):
    def __init__(self, scorer: FeatureScorer, factor: float, test: NoveltyTest) -> None:
        super().__init__()
        self.scorer, self.factor, self.test = scorer, factor, test

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [N, size, size, 3] -> the probabilities [N, C], and the novelty [N]."""
        features = self.scorer.features(images.permute(0, 3, 1, 2))
        probabilities = (self.factor * self.scorer.of_features(features)).softmax(1)
        return probabilities, self.test(features.frozen.cpu(), features.inner())


class _Tags(nn.Module):
    def __init__(self, scorer: nn.Module, to_logits: Callable[[Tensor], Tensor], thresholds: Tensor) -> None:
        super().__init__()
        self.scorer, self.to_logits, self.limits = scorer, to_logits, thresholds.logit().float()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [N, size, size, 3] -> the probabilities [N, C], and whether each is above its threshold."""
        logits = self.to_logits(self.scorer(images.permute(0, 3, 1, 2)))
        return logits.sigmoid(), logits > self.limits.to(logits.device)


@torch.no_grad()
def write(
    model: Model,
    name: str,
    probes: Sequence[Blob],
    folder: Path,
    ids: Sequence[str],
    int8: bool = False,
    weights_apart: bool = False,
) -> None:
    """`model` is in float32, and `name` is its method's. The graph must give its probabilities for the `probes`.

    `ids` are those of its classes. With `int8`, the image tower's matrices are stored and multiplied in 8 bits.
    That uses `model` up.
    """
    import onnxruntime

    with model.classifier(probes) as (method, images, classes), method.backbone.remembering():
        thresholds = model.thresholds(Demand()) if isinstance(method, MultiLabelMethod) else None
        graph, expected = _graph(method, name, images, classes, thresholds, model.novelty_test())
        pixels = method.backbone.pixels(probes).permute(0, 2, 3, 1).contiguous()
        if int8:
            onnx_int8.quantise(method.backbone.vision.module)
            if method.backbone.info.second_width:
                onnx_int8.quantise(method.backbone.second.model)
            graph(pixels[:1])
        preparation = Preparation(model.rendering, method.backbone.fitting)
        _trace(graph, pixels[[0, 0]], name, folder / GRAPH_FILE, preparation.to_json())
    if weights_apart:
        onnx_weights.set_apart(folder / GRAPH_FILE)
    session = onnxruntime.InferenceSession(folder / GRAPH_FILE, providers=["CPUExecutionProvider"])
    batches = [part.numpy() for part in pixels.tensor_split([1]) if len(part)]  # of two sizes
    found = np.concatenate([session.run(None, {INPUT: batch})[0] for batch in batches])
    gaps = np.abs(found - expected.cpu().numpy()).max(1)
    if not (gap := gaps.mean() if int8 else gaps.max()) <= (INT8_TOLERANCE if int8 else TOLERANCE):
        raise KeepsightError(f"The ONNX graph of {name} misses a probability by {gap:.2f}, so nothing was exported.")
    onnx_preparation.write(folder)
    onnx_requirements.write(folder, model.rendering)
    for file, lines in {CLASSES_FILE: classes.names, IDS_FILE: ids}.items():
        write_text(folder / file, "".join(" ".join(line.splitlines()) + "\n" for line in lines))
    if thresholds is not None:
        write_text(folder / THRESHOLDS_FILE, "".join(f"{threshold}\n" for threshold in thresholds.tolist()))


def _graph(
    method: Method, name: str, images: Images, classes: Classes, thresholds: Array | None, test: NoveltyTest | None
) -> tuple[nn.Module, Tensor]:
    """The module to trace, and the probabilities that the model itself gives for the images."""
    if isinstance(method, MultiLabelMethod):
        if (scorer := method.presence_scorer(classes)) is not None:
            graph = _Tags(scorer, partial(final_logits, method, names=classes.names), torch.tensor(thresholds))
            return graph.eval(), tag_logits(method, images, classes).sigmoid()
    elif (scorer := method.scorer(classes)) is not None:
        factor = required_factor(method, classes)
        module: nn.Module = _Probabilities(scorer, factor)
        if test and isinstance(scorer, FeatureScorer):
            module = _WithNovelty(scorer, factor, test)
        return module.eval(), (factor * method.score(images, classes)).softmax(1)
    raise KeepsightError(f"{name} cannot be exported to ONNX, as its scoring is not one graph of the pixels.")


def _trace(graph: nn.Module, example: Tensor, name: str, path: Path, preparation: str = "") -> None:
    for talker in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talker).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.export.export(graph, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
            exported = torch.onnx.export(
                program,
                input_names=[INPUT],
                output_names=["probabilities", *{_Tags: ["present"], _WithNovelty: ["novelty"]}.get(type(graph), [])],
                dynamic_shapes=[{0: "N"}],
                verbose=False,
            )
        except (RuntimeError, ValueError) as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise KeepsightError(
                f"{name} cannot be exported to ONNX with these settings. torch says: {cause}"
            ) from error
    assert exported
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # torch notes each node's source line, with the paths of this machine
    exported.model.metadata_props["preparation"] = preparation
    exported.save(path)
    if (weights := path.with_name(f"{path.name}.data")).is_file():
        print(f"The graph is too large for one file. Keep {weights.name} beside {path.name}.", file=sys.stderr)
