"""Made-up datasets, whose classes even a tiny random model can tell apart."""

import io
import itertools
import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIZE = 32  # of the tiny models' input
CLASSES = ("ant", "bee", "cat", "dog", "eel", "fox")

Files = Mapping[str, bytes | str]  # by relative path


def picture(name: str, number: int) -> Image.Image:
    """The class's own pattern under noise. The same arguments give the same pixels."""
    seed = zlib.crc32(name.encode())
    pattern = np.random.RandomState(seed).uniform(0, 255, (2, 2, 3)).repeat(8, 0).repeat(8, 1)
    noise = np.random.RandomState([seed, number]).normal(0, 30, pattern.shape)
    return Image.fromarray((pattern + noise).clip(0, 255).astype(np.uint8))


def scene(names: Sequence[str], number: int) -> bytes:
    """A blend of the classes' pictures."""
    return encoded(
        Image.fromarray(np.mean([np.asarray(picture(name, number)) for name in names], axis=0).astype(np.uint8))
    )


def scenes(classes: Sequence[str] = CLASSES) -> dict[str, bytes | str]:
    """A table with its images: every class alone, and with each of the next two."""
    found: dict[str, bytes | str] = {}
    rows = ["path,labels,split"]
    for split, copy in (("train", 0), ("train", 1), ("test", 2)):
        for first, step in itertools.product(range(len(classes)), range(3)):
            names, path = sorted({classes[first], classes[(first + step) % len(classes)]}), f"{len(rows)}.png"
            found[path] = scene(names, 10 * copy + step)
            rows.append(f"{path},{';'.join(names)},{split}")
    return found | {"labels.csv": "\n".join(rows)}


def texts(asks: bool = False, topics: Sequence[str] = CLASSES[:3]) -> dict[str, bytes | str]:
    """JSON Lines with its images. A caption, or the answer to every question, names the topic."""
    found: dict[str, bytes | str] = {}
    rows: list[dict[str, Any]] = []
    for topic, number in itertools.product(topics, range(9)):
        found[path := f"{topic}{number}.png"] = encoded(picture(topic, number))
        row: dict[str, Any] = {"image": path, "topic": topic, "split": "train" if number < 6 else "test"}
        if asks:
            rows += [row | {"question": one, "answers": [topic] * 9 + ["fox"]} for one in ("what", "what is it")]
        else:
            rows.append(row | {"text": [f"a {topic}", f"{topic} {CLASSES[3 + number % 3]}"]})
    return found | {"texts.jsonl": "\n".join(map(json.dumps, rows))}


def encoded(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def files(classes: Sequence[str] = CLASSES, **counts: int) -> dict[str, bytes]:
    """Relative path -> bytes, for `counts` images a class in each split."""
    found: dict[str, bytes] = {}
    first = 0
    for split, count in (counts or {"train": 6, "test": 4}).items():
        for name in classes:
            found |= {f"{split}/{name}/{n}.png": encoded(picture(name, first + n)) for n in range(count)}
        first += count
    return found


def write(folder: Path, contents: Files) -> Path:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def contents(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
