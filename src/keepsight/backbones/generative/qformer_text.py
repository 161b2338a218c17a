"""The parts that a Q-Former needs to read text. BLIP-2's published models lack them, so they come from BERT."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from keepsight.errors import KeepsightError

WEIGHTS_FILE = "qformer_text.safetensors"
TOKENIZER_FILE = "qformer_tokenizer.json"
MAX_TOKENS = 128
_PARTS = r"embeddings\.(word|position)_embeddings\.|encoder\.layer\.\d+\.(intermediate|output)\."


def save(bert: str, qformer: Any, out: Path) -> None:
    """Keep BERT's embeddings, feed-forward layers and tokenizer. `qformer` is the config that they must fit."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(bert, use_kernels=False)
    sizes = ("hidden_size", "intermediate_size", "num_hidden_layers")
    if any(getattr(model.config, size) != getattr(qformer, size) for size in sizes):
        raise KeepsightError(f"{bert} does not have the Q-Former's width and depth, so it cannot be `qformer_text`.")
    save_file({name: one for name, one in model.state_dict().items() if re.match(_PARTS, name)}, out / WEIGHTS_FILE)
    tokenizer: Any = AutoTokenizer.from_pretrained(bert)
    tokenizer.backend_tokenizer.save(str(out / TOKENIZER_FILE))


class Words(torch.nn.Module):
    """Texts -> their word and position embeddings, [B, T, width], and which of the T places each fills, [B, T]."""

    def __init__(self, weights: dict[str, Tensor], tokenizer: Tokenizer) -> None:
        super().__init__()
        self.words = torch.nn.Parameter(weights["embeddings.word_embeddings.weight"])
        self.positions = torch.nn.Parameter(weights["embeddings.position_embeddings.weight"][:MAX_TOKENS].clone())
        self._tokenizer = tokenizer
        tokenizer.enable_truncation(len(self.positions))

    def forward(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The empty text fills no place."""
        rows = [torch.tensor(self._tokenizer.encode(text).ids if text else [], dtype=torch.long) for text in texts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1).to(self.words.device)
        return self.words[tokens.clamp(min=0)] + self.positions[: tokens.shape[1]], tokens >= 0


def add_to(model: Any, folder: Path) -> None:
    """Give a loaded BLIP-2 the saved parts, if there are any. Its output for an image alone stays as it is."""
    if not (folder / WEIGHTS_FILE).is_file():
        return
    from transformers.models.blip_2.modeling_blip_2 import Blip2QFormerIntermediate, Blip2QFormerOutput

    weights, config = load_file(folder / WEIGHTS_FILE), model.config.qformer_config
    for layer in model.qformer.encoder.layer:
        layer.intermediate, layer.output = Blip2QFormerIntermediate(config), Blip2QFormerOutput(config)
    layers = {name: one for name, one in weights.items() if name.startswith("encoder.")}
    model.qformer.load_state_dict(model.qformer.state_dict() | layers)
    model.qformer_words = Words(weights, Tokenizer.from_file(str(folder / TOKENIZER_FILE)))
