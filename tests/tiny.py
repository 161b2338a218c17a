"""Random-weight models of the real architectures, and images that they can tell apart."""

import io
import itertools
import json
import string
import zlib

import numpy as np
import open_clip
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

SIZE = 32
CLASSES = ("ant", "bee", "cat", "dog", "eel", "fox")
CLIP_CONFIG = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": SIZE, "patch_size": 8, "layers": 2, "width": 32, "head_width": 16},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 2},
}


def save_clip(folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    model = open_clip.CLIP(**CLIP_CONFIG)
    # As initialised, all prompts get almost the same features, and every image the same answer.
    model.positional_embedding.data.zero_()
    model.token_embedding.weight.data[[269, 320, 539, 1125, 49406, 49407]] = 0  # "a photo of a ." and both ends
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP_CONFIG}))
    return folder


def save_vit(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.ViTConfig(image_size=SIZE, patch_size=8, num_labels=1000, **sizes)
    model = transformers.ViTForImageClassification(config)
    for parameter in model.parameters():  # biases start at 0, which would hide a mistake in them
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def save_bert(folder):
    torch.manual_seed(0)
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "photo", "picture", "image", "of", *letters]
    words += ["containing", "without"]
    transformers.BertTokenizer(vocab={word: place for place, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return folder


def picture(name, number):
    """The class's own pattern under noise. The same arguments give the same pixels."""
    seed = zlib.crc32(name.encode())
    pattern = np.random.RandomState(seed).uniform(0, 255, (2, 2, 3)).repeat(8, 0).repeat(8, 1)
    noise = np.random.RandomState([seed, number]).normal(0, 30, pattern.shape)
    return Image.fromarray((pattern + noise).clip(0, 255).astype(np.uint8))


def scene(names, number):
    """A blend of the classes' pictures."""
    return encoded(Image.fromarray(np.mean([picture(name, number) for name in names], axis=0).astype(np.uint8)))


def scenes(classes=CLASSES):
    """A table with its images: every class alone, and with each of the next two."""
    found, rows = {}, ["path,labels,split"]
    for split, copy in (("train", 0), ("train", 1), ("test", 2)):
        for first, step in itertools.product(range(len(classes)), range(3)):
            names, path = sorted({classes[first], classes[(first + step) % len(classes)]}), f"{len(rows)}.png"
            found[path] = scene(names, 10 * copy + step)
            rows.append(f"{path},{';'.join(names)},{split}")
    return found | {"labels.csv": "\n".join(rows)}


def texts(asks=False, topics=CLASSES[:3]):
    """JSON Lines with its images. A caption, or the answer to every question, names the topic."""
    found, rows = {}, []
    for topic, number in itertools.product(topics, range(9)):
        found[path := f"{topic}{number}.png"] = encoded(picture(topic, number))
        row = {"image": path, "topic": topic, "split": "train" if number < 6 else "test"}
        if asks:
            rows += [row | {"question": one, "answers": [topic] * 9 + ["fox"]} for one in ("what", "what is it")]
        else:
            rows.append(row | {"text": [f"a {topic}", f"{topic} {CLASSES[3 + number % 3]}"]})
    return found | {"texts.jsonl": "\n".join(map(json.dumps, rows))}


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def files(classes=CLASSES, **counts):
    """Relative path -> bytes, for `counts` images a class in each split."""
    found, first = {}, 0
    for split, count in (counts or {"train": 6, "test": 4}).items():
        for name in classes:
            found |= {f"{split}/{name}/{n}.png": encoded(picture(name, first + n)) for n in range(count)}
        first += count
    return found


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
