"""A pretrained model as methods see it: pixels and prompts in, features out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from keepsight.backbones import loading
from keepsight.backbones.device import device
from keepsight.backbones.folder import BackboneInfo
from keepsight.data.images import Blob, decode
from keepsight.errors import KeepsightError
from keepsight.progress import track
from keepsight.storage import require_whole

Job = TypeVar("Job")
Result = TypeVar("Result")


class Backbone:
    """Two towers at one image size and precision. The weights load when they are first needed."""

    def __init__(
        self, folder: Path, image_size: int | None = None, precision: str = "float32", whole_images: bool = False
    ) -> None:
        """With `whole_images`, they are resized to the square and not cropped, whatever the model's own rule."""
        self.info = BackboneInfo.load(folder)
        self.image_size = image_size or self.info.image_size
        if (patch := self.info.patch_size) and self.image_size % patch:
            raise KeepsightError(
                f"image_size {self.image_size} is not a multiple of {self.info.name}'s patch size, {patch}. "
                f"Use {max(1, round(self.image_size / patch)) * patch}."
            )
        self.device = device()
        self.batch_size = 32 if self.device.type == "cpu" else 256  # when no gradient is kept
        self.passes = {"image": 0, "text": 0}  # images and prompts that went through each tower
        self._folder, self._whole_images = folder, whole_images
        self._bfloat16 = precision == "bfloat16"

    @cached_property
    def model(self) -> Any:
        """The open_clip model. It stays in evaluation mode, and frozen outside `Trainer.fit`."""
        self._require_weights()
        with torch.random.fork_rng(devices=[]):  # building it draws numbers, and when that happens must not matter
            return loading.load_model(self._folder, self.image_size).to(self.device)

    def pixels(self, images: Sequence[Blob]) -> Tensor:
        """-> uint8 [B, 3, H, W], on the CPU."""
        resize = self._resize
        arrays = self._decoders.map(lambda blob: np.asarray(resize(decode(blob.read()))), images)
        return torch.from_numpy(np.stack(list(arrays))).permute(0, 3, 1, 2).contiguous()

    def normalised(self, pixels: Tensor) -> Tensor:
        """uint8 [B, 3, H, W] -> the image tower's input, on the device."""
        mean, std = (
            torch.tensor(self._preprocessing[key], device=self.device).view(-1, 1, 1) for key in ("mean", "std")
        )
        return (pixels.to(self.device) / 255 - mean) / std

    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """uint8 [B, 3, H, W] -> float32 [B, D], not normalised."""
        self.passes["image"] += len(pixels)
        with self.autocast():
            features: Tensor = self.model.encode_image(self.normalised(pixels), normalize=False)
        return features.float()

    def encode_prompts(self, prompts: Sequence[str]) -> Tensor:
        """-> float32 [P, D], not normalised."""
        self.passes["text"] += len(prompts)
        tokens = self._without_padding(self.tokenizer(list(prompts)))
        with self.autocast():
            features: Tensor = self.model.encode_text(tokens.to(self.device), normalize=False)
        return features.float()

    def encode_groups(self, prompts: Sequence[Sequence[str]]) -> list[Tensor]:
        """Each class's prompts -> its features, [n, D], not normalised."""
        flat = [prompt for group in prompts for prompt in group]
        step = 8 * self.batch_size
        batches = track(range(0, len(flat), step), "encode prompts")
        features = torch.cat([self.encode_prompts(flat[start : start + step]) for start in batches])
        return list(features.split([len(group) for group in prompts]))

    def encode_classes(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """Each class's prompts -> [C, D]: the unit mean of their unit features."""
        return normalize(torch.stack([normalize(group, dim=1).mean(0) for group in self.encode_groups(prompts)]), dim=1)

    def pixel_batches(self, images: Sequence[Blob], title: str) -> Iterable[Tensor]:
        """uint8 batches in order, each decoded while the one before is in use."""
        batches = [images[start : start + self.batch_size] for start in range(0, len(images), self.batch_size)]
        self._resize  # noqa: B018  (load the model in this thread, which owns the random stream)
        return track(prefetched(self.pixels, batches), title, len(batches))

    @torch.no_grad()
    def encode_images(self, images: Sequence[Blob]) -> Tensor:
        """-> float32 [N, D], not normalised."""
        return torch.cat([self.encode_pixels(pixels) for pixels in self.pixel_batches(images, "encode images")])

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)

    def _require_weights(self) -> None:
        for path in self._folder.glob("*.safetensors"):
            require_whole(path)

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        return dict(self.model.visual.preprocess_cfg)

    @cached_property
    def _resize(self) -> Any:
        return loading.resizing(self.model, self._whole_images)

    @cached_property
    def tokenizer(self) -> Any:
        return loading.load_tokenizer(self._folder)

    @cached_property
    def _decoders(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(torch.get_num_threads())

    def _without_padding(self, tokens: Tensor) -> Tensor:
        """Cut the columns that no prompt uses, for towers whose output cannot depend on them."""
        tower = self.model.text
        causal = getattr(tower, "attn_mask", None) is not None
        pooled_at_end = causal and tower.pool_type in ("argmax", "eos") and tower.cls_emb is None
        masks_padding = hasattr(tower, "pooler") and tower.pad_id is not None
        if not (pooled_at_end or masks_padding):
            return tokens
        return tokens[:, : int((tokens != tower.pad_id).any(0).nonzero().max()) + 1]


def prefetched(fetch: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map`, one job ahead in a thread. `fetch` must draw no random numbers."""
    with ThreadPoolExecutor(1) as thread:
        pending = None
        for job in jobs:
            ready, pending = pending, thread.submit(fetch, job)
            if ready:
                yield ready.result()
        if pending:
            yield pending.result()
