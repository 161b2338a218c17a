"""The baselines: open_clip and DataLoader loops, as the papers' code writes them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import open_clip
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from keepsight.distributed.device import device
from keepsight.distributed.parallel import cores

Files = Sequence[tuple[Path, int]]
TEST_BATCH = 64  # clip_benchmark's default


class Photos:
    def __init__(self, files: Files, preprocess: Any) -> None:
        self._files, self._preprocess = files, preprocess

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, position: int) -> tuple[Tensor, int]:
        path, label = self._files[position]
        return self._preprocess(Image.open(path)), label


class PlainClip:
    def __init__(self, name: str, precision: str, rounded: bool = False) -> None:
        """With `rounded`, the weights themselves are in `precision`, which is faster than autocast."""
        model, _, self._preprocess = open_clip.create_model_and_transforms(name, device=device())
        self._dtype = getattr(torch, precision) if rounded else torch.float32
        self.model: Any = model.eval().requires_grad_(False).to(self._dtype)
        self.tokenizer, self.bfloat16 = open_clip.get_tokenizer(name), precision == "bfloat16" and not rounded

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(device().type, torch.bfloat16, enabled=self.bfloat16)

    def loader(self, files: Files, batch_size: int = TEST_BATCH) -> DataLoader[Any]:
        """With workers where they have other batches to prepare, and a device to wait for."""
        workers = cores() if device().type != "cpu" and len(files) > batch_size else 0
        photos: Any = Photos(files, self._preprocess)
        return DataLoader(photos, batch_size, num_workers=workers, pin_memory=device().type == "cuda")

    def batches(self, files: Files, batch_size: int = TEST_BATCH) -> Iterator[tuple[Tensor, Tensor]]:
        for pixels, labels in self.loader(files, batch_size):
            yield pixels.to(device(), non_blocking=True), labels.to(device(), non_blocking=True)

    def images(self, pixels: Tensor) -> Tensor:
        """-> unit [B, D]."""
        with self.autocast():
            return normalize(self.model.encode_image(pixels.to(self._dtype)).float(), dim=1)

    def texts(self, prompts: Sequence[str]) -> Tensor:
        """-> unit [P, D], each padded to 77 tokens."""
        with self.autocast():
            return normalize(self.model.encode_text(self.tokenizer(list(prompts)).to(device())).float(), dim=1)

    @torch.no_grad()
    def features(self, files: Files, batch_size: int = TEST_BATCH) -> Tensor:
        return torch.cat([self.images(pixels) for pixels, _ in self.batches(files, batch_size)])

    @torch.no_grad()
    def scores(self, files: Files, prompts: Sequence[str]) -> Tensor:
        """-> cosines [N, C]. As in CLIP's own forward pass, every batch encodes the prompts again."""
        return torch.cat([self.images(pixels) @ self.texts(prompts).T for pixels, _ in self.batches(files)])
