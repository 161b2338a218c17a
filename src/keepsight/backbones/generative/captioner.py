"""A generative model as methods see it: pixels to embeddings, and aligned tokens to text or a loss."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from keepsight.artifacts.storage import read_json
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.generative import qformer_text
from keepsight.backbones.generative.decoding import Decoding
from keepsight.backbones.generative.families import FAMILIES, Parts
from keepsight.backbones.generative.loops import without_loop
from keepsight.backbones.loading import SavedWeights
from keepsight.pictures.fitting import Fitting

MAX_TEXT_TOKENS = 128  # a longer question or training text is cut
MAX_OCR_TOKENS = 30
_PUNCTUATION = r'[.!"()*#:;~]'

Tokens = Tensor | Sequence[Tensor]  # each image as the language model's input, [n, d]


class Captioner(Backbone):
    """A `Backbone` whose image tower gives every token's embedding, [B, N, E]."""

    @property
    def _folder(self) -> Path:
        assert isinstance(self.weights, SavedWeights)
        return self.weights.folder

    @cached_property
    def decoding(self) -> Decoding:
        return Decoding.load(self._folder)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self._folder)

    @cached_property
    def parts(self) -> Parts:
        return self._parts(self.model)

    @torch.no_grad()
    def encode_frozen(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """-> each image's mean token [B, E], and all its tokens [B, N, E]."""
        tokens = self.encode_pixels(pixels)
        return tokens.mean(1), tokens

    def align(self, embeddings: Tensor) -> Tensor:
        """[B, N, E] -> the pretrained model's tokens for its language model, [B, n, d]."""
        with self.autocast():
            tokens: Tensor = self.parts.alignment.projection(self.parts.alignment(embeddings))
        return tokens.float()

    def prompt(self, question: str, ocr: Sequence[str] = ()) -> str:
        """What the language model is given with an image. `ocr` are the words that were read in the image."""
        if not ocr:
            return self.decoding.prompt(question)
        sentence = (
            f"Based on OCR: {' '.join(re.sub(_PUNCTUATION, ' ', ' '.join(ocr[:MAX_OCR_TOKENS]).lower()).split())}."
        )
        return f"{sentence} {self.decoding.prompt(question)}" if question or self.parts.chats else sentence

    def next_token_logits(
        self, images: Tokens, prompts: Sequence[str], texts: Sequence[str], with_prompts: bool = False
    ) -> tuple[Tensor, Tensor]:
        """-> logits [T, vocabulary] for the texts' tokens and their endings, and those tokens [T].

        `with_prompts` adds the tokens of every prompt that is the item's own, in a model that does not chat.
        """
        targets = [torch.cat([self._tokens(" " + self._plain(text)), self._ending]) for text in texts]
        starts = self._starts(images, prompts)
        rows = [torch.cat([start, self._embed(target[:-1])]) for start, target in zip(starts, targets, strict=True)]
        for place, prompt in enumerate(prompts):
            if with_prompts and not self.parts.chats and prompt != self.decoding.caption_prompt:
                targets[place] = torch.cat([self._tokens(self._plain(prompt)), targets[place]])
        self.count("text", len(rows))
        with self.autocast():  # the padding comes last, where a causal model needs no mask for it
            hidden = self.parts.decoder(inputs_embeds=pad_sequence(rows, True), use_cache=False).last_hidden_state
            wanted = [one[: len(row)][-len(target) :] for one, row, target in zip(hidden, rows, targets, strict=True)]
            return self.parts.language.get_output_embeddings()(torch.cat(wanted)).float(), torch.cat(targets)

    @torch.no_grad()
    def generate(self, images: Tokens, prompts: Sequence[str], lengths: Sequence[int]) -> list[str]:
        """-> a response to each prompt, of lengths[0] to lengths[1] tokens."""
        starts = self._starts(images, prompts)
        mask = [torch.ones(len(start), dtype=torch.long, device=self.device) for start in starts]
        self.count("text", len(starts))
        with self.autocast():
            tokens = self.parts.language.generate(
                inputs_embeds=pad_sequence(starts, True, padding_side="left"),
                attention_mask=pad_sequence(mask, True, padding_side="left"),
                do_sample=False,
                num_beams=self.decoding.beams,
                min_new_tokens=lengths[0],
                max_new_tokens=lengths[1],
                eos_token_id=[int(self._ending), self.tokenizer.eos_token_id],
                pad_token_id=int(self._ending),
            )
        texts = [" ".join(text.split()) for text in self.tokenizer.batch_decode(tokens, skip_special_tokens=True)]
        return [without_loop(text) for text in texts] if self.decoding.cut_loops else texts

    def _load(self) -> Any:
        import transformers

        SavedWeights(self._folder).require_whole()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # By itself, it would fetch kernels for a GPU from the hub, which no stage's hash covers.
        kind = transformers.AutoModelForImageTextToText
        model: Any = kind.from_pretrained(self._folder, dtype=torch.float32, use_kernels=False)
        qformer_text.add_to(model, self._folder)
        return model.eval().requires_grad_(False)

    def _checkpointed(self, model: Any) -> list[Any]:
        """Not the alignment module: its adapters are in place only during the forward pass."""
        parts = self._parts(model)
        return [parts.encoder, parts.decoder]

    def _parts(self, model: Any) -> Parts:
        patches_a_side = self.image_size // model.config.vision_config.patch_size
        return FAMILIES[model.config.model_type](model, self.tokenizer, patches_a_side)

    def _image_tower(self, x: Tensor) -> Tensor:
        embeddings: Tensor = self.parts.encode(x).last_hidden_state
        return embeddings

    def _best_batch_size(self) -> int:
        return 8 if self.device.type == "cpu" else 64

    def _starts(self, images: Tokens, prompts: Sequence[str]) -> list[Tensor]:
        """Each prompt with its image, as the language model's input, [length, d]."""
        frames = [self.parts.frame(self._plain(prompt)) for prompt in prompts]
        return [
            torch.cat([self._embed(self._tokens(before)), image, self._embed(self._tokens(after))])
            for image, (before, after) in zip(images, frames, strict=True)
        ]

    def _plain(self, text: str) -> str:
        """A user's text on one line, cut to length, and without the tokens that steer the model."""
        tokens = self._tokens(" ".join(text.split()))[:MAX_TEXT_TOKENS]
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _tokens(self, text: str) -> Tensor:
        tokens = self.tokenizer(text, add_special_tokens=False).input_ids
        return torch.tensor(tokens, dtype=torch.long, device=self.device)

    def _embed(self, tokens: Tensor) -> Tensor:
        words: Tensor = self.parts.language.get_input_embeddings()(tokens)
        return words

    @cached_property
    def _ending(self) -> Tensor:
        return self._tokens(self.parts.ending)[-1:]

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        config = read_json(self._folder / "preprocessor_config.json")
        return {"mean": config["image_mean"], "std": config["image_std"], "resample": config["resample"]}

    @cached_property
    def fitting(self) -> Fitting:
        return Fitting(self.image_size, "squash", Resampling(self._preprocessing["resample"]).name.lower())
