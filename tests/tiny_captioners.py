"""Random-weight models of BLIP-2's and SmolVLM's architectures."""

import json

import tokenizers
import torch
import transformers

import tiny

SPECIAL = ["</s>", "<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SIZES | {"intermediate_size": 32, "image_size": tiny.SIZE, "patch_size": 8}


def save_blip2(folder):
    tokenizer = _save_beside(folder)
    text = SIZES | {"model_type": "opt", "ffn_dim": 32, "word_embed_proj_dim": 32, "vocab_size": len(tokenizer)}
    qformer = SIZES | {"intermediate_size": 32, "encoder_hidden_size": 32}
    config = transformers.Blip2Config(
        vision_config=VISION, qformer_config=qformer, text_config=text, num_query_tokens=4, image_token_index=5
    )
    return _save(transformers.Blip2ForConditionalGeneration, config, folder)


def save_smolvlm(folder):
    tokenizer = _save_beside(folder)
    text = SIZES | {"model_type": "llama", "intermediate_size": 32, "vocab_size": len(tokenizer), "pad_token_id": 0}
    config = transformers.Idefics3Config(vision_config=VISION, text_config=text, image_token_id=5, pad_token_id=0)
    return _save(transformers.Idefics3ForConditionalGeneration, config, folder)


def _save(kind, config, folder):
    torch.manual_seed(0)
    model = kind(config)
    for parameter in model.parameters():  # as initialised, every image would get the same text
        parameter.data += (0.2 if parameter.ndim > 1 else 0.05) * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def _save_beside(folder):
    """The tokenizer, which knows the tests' words whole, and the image settings."""
    words = tokenizers.ByteLevelBPETokenizer()
    known = " what is it a photo of Question: Short answer User Assistant Describe this image in one short sentence"
    words.train_from_iterator([known, *(f" {name}" for name in tiny.CLASSES)], 500, 1, False, SPECIAL)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(words.to_str()), bos_token="</s>", eos_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    settings = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4], "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return tokenizer
