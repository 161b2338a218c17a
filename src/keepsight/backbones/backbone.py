"""A pretrained model as methods see it: pixels and prompts in, features out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from keepsight.artifacts.images import Blob, decode
from keepsight.backbones import blocks, frozen, loading, second_tower
from keepsight.backbones.towers import Tower, TransformerTower
from keepsight.distributed import splitting
from keepsight.distributed.device import device, strict
from keepsight.distributed.memory import UNLIMITED, Memory, keep_freed_memory
from keepsight.distributed.parallel import cores, prefetched
from keepsight.distributed.splitting import Rows
from keepsight.errors import KeepsightError
from keepsight.pictures.fitting import Fitting
from keepsight.pictures.preparation import fitted
from keepsight.pictures.rendering import Kind
from keepsight.progress import track

_MOST_IMAGES = 256
PRETRAINED = "is_pretrained"  # the attribute that tells the model's own parameters from those that a method adds


@dataclass
class _Remembered:
    images: dict[Blob, Tensor] = field(default_factory=dict)  # those of the latest call that had a new one
    classes: dict[tuple[str, ...], Tensor] = field(default_factory=dict)  # by their prompts


class Backbone:
    """Two towers at one image size and precision. The weights load when they are first needed."""

    def __init__(
        self,
        weights: Path | loading.Weights,
        image_size: int | None = None,
        precision: str = "float32",
        whole_images: bool = False,
        memory: Memory = UNLIMITED,
        preparation: Kind = "crop",
    ) -> None:
        """With `whole_images`, they are squeezed into the square, whatever `preparation` and the model's own rule."""
        self.weights = loading.SavedWeights(weights) if isinstance(weights, Path) else weights
        self.info = self.weights.info
        self.image_size = image_size or self.info.image_size
        # A few were trained at a size that their patches do not fill, such as 384 px with patches of 14.
        if (patch := self.info.patch_size) and self.image_size % patch and self.image_size != self.info.image_size:
            raise KeepsightError(
                f"image_size {self.image_size} is not a multiple of {self.info.name}'s patch size, {patch}. "
                f"Use {max(1, round(self.image_size / patch)) * patch}."
            )
        self.device = device()
        self.memory = memory
        self.speed_ups = True  # set to False before the model is used, it stays as open_clip built it
        self.batch_size = min(self._best_batch_size(), memory.micro_batch or _MOST_IMAGES)  # with no gradient kept
        self.passes = Counter(image=0, text=0)  # this process's images and prompts through each tower
        self._whole_images, self.preparation = whole_images, preparation
        self.precision, self._bfloat16 = precision, precision == "bfloat16"
        self._remembered: _Remembered | None = None

    @property
    def identity(self) -> list[object]:
        """All its settings that an image's frozen features depend on."""
        framing = [self.image_size, self._whole_images, self.preparation]
        return [self.weights.identity, *framing, self.precision, self.speed_ups]

    @cached_property
    def model(self) -> Any:
        """The open_clip model. It stays in evaluation mode, and frozen outside `Trainer.fit`."""
        with torch.random.fork_rng(devices=[]):  # building it draws numbers, and when that happens must not matter
            model = self._load().to(self.device)
        for parameter in model.parameters():
            vars(parameter)[PRETRAINED] = True
        if self.device.type == "cpu":
            keep_freed_memory()
            if self._bfloat16 and self.speed_ups:
                blocks.unfuse_attention(model)
        if self.memory.checkpointing:
            for part in self._checkpointed(model):
                blocks.checkpoint_blocks(part)
        return model

    @cached_property
    def vision(self) -> Tower:
        return TransformerTower(self.model.visual)

    @cached_property
    def language(self) -> Tower:
        return TransformerTower(self.model.text)

    @cached_property
    def second(self) -> "Backbone":
        """The second image tower, which nothing trains. It sees the same pixels, at the nearest size that fits it."""
        weights = self.weights.second
        patch = weights.info.patch_size or 1
        second = Backbone(weights, max(round(self.image_size / patch), 1) * patch, self.precision, memory=self.memory)
        second.speed_ups = self.speed_ups
        second.fix_weights()
        return second

    def read_class_token_only(self) -> None:
        """For a method that reads nothing else of the last image block. Hooks there then see that token alone."""
        if self.speed_ups:
            blocks.shorten_last_block(self.model.visual)

    def fix_weights(self) -> None:
        """For a method that trains none of the model's own weights. They are then rounded and laid out only once."""
        if self.speed_ups and (self.device.type == "cpu" or self._bfloat16):
            frozen.accelerate(self.model, "bfloat16" if self._bfloat16 else "float32")

    def has_in_image_tower(self, parameters: Iterable[Tensor]) -> bool:
        """Whether one of these is that tower's own, and not one that a method has put into it."""
        pretrained = {parameter for parameter in parameters if PRETRAINED in vars(parameter)}
        return bool(pretrained) and not pretrained.isdisjoint(self.model.visual.parameters())

    def split(self, work: Callable[..., Rows], *columns: Any) -> Rows:
        """`work(*columns)`, shared among the processes, and in micro-batches."""
        return splitting.split(work, *columns, micro_batch=self.memory.micro_batch)

    def split_images(self, work: Callable[..., Rows], *columns: Any) -> Rows:
        """As `split`, for work in the image tower. A CPU takes as many rows at once as fit its cache."""
        piece = self.batch_size if self.device.type == "cpu" else None
        return splitting.split(work, *columns, micro_batch=self.memory.micro_batch, piece=piece)

    def count(self, kind: str, passes: int) -> None:
        self.passes[kind] += passes * splitting.counts()

    def all_passes(self) -> dict[str, int]:
        """Of all processes together."""
        each = splitting.joined([self.passes])
        return {kind: sum(one[kind] for one in each) for kind in sorted({*itertools.chain(*each)})}

    def pixels(self, images: Sequence[Blob]) -> Tensor:
        """-> uint8 [B, 3, H, W], on the CPU."""
        fitting = self.fitting
        arrays = self.decoders.map(lambda blob: fitted(blob.read(), fitting), images)
        pixels = torch.from_numpy(np.stack(list(arrays))).permute(0, 3, 1, 2).contiguous()
        return pixels.pin_memory() if self.device.type == "cuda" else pixels  # so that the copy need not be waited for

    def resized(self, image: Image) -> Image:
        """By the model's own rule. An image of the right size stays as it is."""
        return image if image.size == (self.image_size,) * 2 else self.fitting(image)

    def originals(self, images: Sequence[Blob]) -> list[Image]:
        """Decoded, each at its own size."""
        return list(self.decoders.map(lambda blob: self.original(blob.read()), images))

    def original(self, content: bytes) -> Image:
        """A whole picture is brought into a square first, as a random crop would miss the ends of a wide one."""
        image = decode(content)
        if self.preparation == "crop" or image.width == image.height:
            return image
        return replace(self.fitting, size=max(min(image.size), self.image_size))(image)

    def normalised(self, pixels: Tensor) -> Tensor:
        """uint8 [B, 3, H, W] -> the image tower's input, on the device."""
        mean, std = self._mean_and_std() if torch.compiler.is_exporting() else self._kept_mean_and_std
        return (pixels.to(self.device, non_blocking=self.device.type == "cuda") / 255 - mean) / std

    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """uint8 [B, 3, H, W] -> float32 [B, D], not normalised."""

        def encode(pixels: Tensor) -> Tensor:
            self.count("image", len(pixels))
            with self.autocast():
                return self._image_tower(self.normalised(pixels)).float()

        return self.split_images(encode, pixels)

    def tokens(self, prompts: Sequence[str]) -> Tensor:
        return self._without_padding(self.tokenizer(list(prompts)))

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """[P, L] -> float32 [P, D], not normalised, in this process alone."""
        self.count("text", len(tokens))
        with self.autocast():
            features: Tensor = self.model.encode_text(tokens.to(self.device), normalize=False)
        return features.float()

    def encode_prompts(self, prompts: Sequence[str]) -> Tensor:
        """-> float32 [P, D], not normalised."""
        return self.split(self.encode_tokens, self.tokens(prompts))

    def encode_groups(self, prompts: Sequence[Sequence[str]]) -> list[Tensor]:
        """Each class's prompts -> its features, [n, D], not normalised. A prompt that comes twice is encoded once."""
        flat = [prompt for group in prompts for prompt in group]
        distinct = sorted(dict.fromkeys(flat), key=len)  # so that a batch needs little padding
        step = 128 if self.device.type == "cpu" else 2048
        batches = track(range(0, len(distinct), step), "encode prompts")
        features = torch.cat([self.encode_prompts(distinct[start : start + step]) for start in batches])
        rows = {prompt: row for row, prompt in enumerate(distinct)}
        return list(features[[rows[prompt] for prompt in flat]].split([len(group) for group in prompts]))

    def encode_classes(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """Each class's prompts -> [C, D]: the unit mean of their unit features."""
        if not self._remembered:
            return self._class_means(prompts)
        known = self._remembered.classes
        if new := [group for group in dict.fromkeys(map(tuple, prompts)) if group not in known]:
            known.update(zip(new, self._class_means(new), strict=True))
        return torch.stack([known[tuple(group)] for group in prompts])

    @contextmanager
    def remembering(self, wanted: bool = True) -> Iterator[None]:
        """For towers that no longer change: classes and images that are scored twice in a row are encoded once."""
        self._remembered = _Remembered() if wanted else None
        try:
            yield
        finally:
            self._remembered = None

    def over_images(self, work: Callable[..., Rows], images: Sequence[Blob], title: str, *more: Any) -> Iterator[Rows]:
        """`work(pixels, *more)` for each batch in order. A process decodes only its share."""
        step = self.batch_size * splitting.processes()
        batches = [range(len(images))[start : start + step] for start in range(0, len(images), step)]
        shares = [[images[batch[row]] for row in splitting.share(len(batch)) or [0]] for batch in batches]
        self.fitting  # noqa: B018  (load the model in this thread, which owns the random stream)
        # A CPU has no core to spare: one thread that is held up by a decoder stalls all the others.
        decoded = map(self.pixels, shares) if self.device.type == "cpu" else prefetched(self.pixels, shares)
        for pixels, batch in zip(track(decoded, title, len(shares)), batches, strict=True):
            columns = [column[batch.start : batch.stop] for column in more]
            yield splitting.split(lambda _, *own, pixels=pixels: work(pixels, *own), batch, *columns)

    @torch.no_grad()
    def encode_images(self, images: Sequence[Blob]) -> Tensor:
        """-> float32 [N, D], not normalised."""
        if self._remembered and all(image in self._remembered.images for image in images):
            return torch.stack([self._remembered.images[image] for image in images])
        features = torch.cat(list(self.over_images(self.encode_pixels, images, "encode images")))
        if self._remembered:
            self._remembered.images = dict(zip(images, features.clone(), strict=True))
        return features

    @torch.no_grad()
    def encode_frozen(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """-> features [B, D], and inner ones [B, taps, width]. For a backbone that no method is attached to."""
        with blocks.tapped(self._frozen_tower) as means, blocks.projecting_singly(self._frozen_tower):
            features = self.encode_pixels(pixels)
        return features, self.inner_features(means, pixels)

    def inner_features(self, means: Sequence[Tensor], pixels: Tensor) -> Tensor:
        """What `blocks.tapped` collected, and then the rows of a second tower. They are rounded as they are stored."""
        inner = torch.stack(list(means), dim=1) if means else torch.empty(pixels.shape[0], 0, 0, device=self.device)
        if self.info.second_width:
            inner = second_tower.appended(inner, self.second.summarised(pixels))
        return inner.half().float()

    def summarised(self, pixels: Tensor) -> Tensor:
        """For a second tower. uint8 [B, 3, H, W] -> float32 [B, second_tower.ROWS, width]."""

        def encode(pixels: Tensor) -> Tensor:
            x = self.normalised(pixels)
            if x.shape[-1] != self.image_size:
                x = interpolate(x, (self.image_size,) * 2, mode="bilinear")
            with self.autocast():
                return second_tower.summary(self.model.visual, x)

        return encode(pixels) if torch.compiler.is_exporting() else self.split_images(encode, pixels)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """The arithmetic of every pass through a tower."""
        with strict(), torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16):
            yield

    def _class_means(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        return normalize(torch.stack([normalize(group, dim=1).mean(0) for group in self.encode_groups(prompts)]), dim=1)

    def _load(self) -> Any:
        model = self.weights.model(self.image_size)
        if self.precision == "int8":
            frozen.accelerate(model.to(self.device), "int8")
        return model

    def _checkpointed(self, model: Any) -> list[Any]:
        return [model]

    def _image_tower(self, x: Tensor) -> Tensor:
        features: Tensor = self.model.encode_image(x, normalize=False)
        return features

    def _best_batch_size(self) -> int:
        if self.device.type != "cpu":
            return _MOST_IMAGES
        tokens = (self.image_size // (self.info.patch_size or 16)) ** 2 + 1
        return min(max(blocks.TOKENS_IN_CACHE // tokens, 1), 32)

    @cached_property
    def _frozen_tower(self) -> Any:
        self.read_class_token_only()
        self.fix_weights()
        return self.model.visual

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        return dict(self.model.visual.preprocess_cfg)

    def _mean_and_std(self) -> list[Tensor]:
        return [torch.tensor(self._preprocessing[key], device=self.device).view(-1, 1, 1) for key in ("mean", "std")]

    @cached_property
    def _kept_mean_and_std(self) -> list[Tensor]:
        """Copying them to a GPU for each batch would wait for the batch before."""
        return self._mean_and_std()

    @cached_property
    def fitting(self) -> Fitting:
        return loading.resizing(self.model, self._whole_images, self.preparation)

    @cached_property
    def tokenizer(self) -> Any:
        return self.weights.tokenizer()

    @cached_property
    def decoders(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(torch.get_num_threads() if self.device.type == "cpu" else cores())

    def _without_padding(self, tokens: Tensor) -> Tensor:
        """Cut the columns that no prompt uses, for towers whose output cannot depend on them."""
        tower = self.model.text
        causal = getattr(tower, "attn_mask", None) is not None
        pooled_at_end = causal and tower.pool_type in ("argmax", "eos") and tower.cls_emb is None
        masks_padding = hasattr(tower, "pooler") and tower.pad_id is not None
        if not (pooled_at_end or masks_padding):
            return tokens
        return tokens[:, : int((tokens != tower.pad_id).any(0).nonzero().max()) + 1]
