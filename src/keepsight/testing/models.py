"""Tiny models with random weights, of the architectures of CLIP, BLIP-2 and SmolVLM."""

import json
from pathlib import Path
from typing import Any

import open_clip
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

from keepsight.testing.samples import CLASSES, SIZE

CLIP_CONFIG: dict[str, Any] = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": SIZE, "patch_size": 8, "layers": 2, "width": 32, "head_width": 16},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 2},
}
SPECIAL = ["</s>", "<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>"]
SIZES: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SIZES | {"intermediate_size": 32, "image_size": SIZE, "patch_size": 8}


def save_clip(folder: Path) -> Path:
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    model = open_clip.CLIP(**CLIP_CONFIG)
    # As initialised, all prompts get almost the same features, and every image the same answer.
    model.positional_embedding.data.zero_()
    model.token_embedding.weight.data[[269, 320, 539, 1125, 49406, 49407]] = 0  # "a photo of a ." and both ends
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP_CONFIG}))
    return folder


def save_blip2(folder: Path) -> Path:
    tokenizer = _save_beside(folder)
    text = SIZES | {"model_type": "opt", "ffn_dim": 32, "word_embed_proj_dim": 32, "vocab_size": len(tokenizer)}
    qformer = SIZES | {"intermediate_size": 32, "encoder_hidden_size": 32}
    config = transformers.Blip2Config(
        vision_config=VISION, qformer_config=qformer, text_config=text, num_query_tokens=4, image_token_index=5
    )
    return _save(transformers.Blip2ForConditionalGeneration, config, folder)


def save_smolvlm(folder: Path) -> Path:
    tokenizer = _save_beside(folder)
    text = SIZES | {"model_type": "llama", "intermediate_size": 32, "vocab_size": len(tokenizer), "pad_token_id": 0}
    tokens: dict[str, Any] = {"image_token_id": 5, "pad_token_id": 0}
    config = transformers.Idefics3Config(vision_config=VISION, text_config=text, **tokens)
    return _save(transformers.Idefics3ForConditionalGeneration, config, folder)


def _save(kind: Any, config: Any, folder: Path) -> Path:
    torch.manual_seed(0)
    model = kind(config)
    for parameter in model.parameters():  # as initialised, every image would get the same text
        parameter.data += (0.2 if parameter.ndim > 1 else 0.05) * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def _save_beside(folder: Path) -> Any:
    """The tokenizer, which knows the tests' words whole, and the image settings."""
    words = tokenizers.ByteLevelBPETokenizer()
    known = " what is it a photo of Question: Short answer User Assistant Describe this image in one short sentence"
    words.train_from_iterator([known, *(f" {name}" for name in CLASSES)], 500, 1, False, SPECIAL)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(words.to_str()), bos_token="</s>", eos_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    settings = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4], "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return tokenizer
