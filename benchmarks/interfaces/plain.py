"""The script that one would write instead: open_clip's features in float32, and scikit-learn's logistic regression.

python -m benchmarks.interfaces.plain FUNCTION ARGUMENT...

It keeps its features and its model in the working directory. A listing is JSON, with each photo's label or tags.
"""

import hashlib
import io
import json
import pickle
import shutil
import socket
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from threadpoolctl import threadpool_limits

FEATURES, MODEL, BATCH = Path("features.pickle"), Path("model.pickle"), 32


@cache
def encoder(backbone: str) -> Callable[[Sequence[Any]], np.ndarray]:
    import open_clip
    import torch

    model, _, prepare = open_clip.create_model_and_transforms(f"local-dir:{backbone}")
    model.eval()

    @torch.inference_mode()
    def encode(photos: Sequence[Any]) -> np.ndarray:
        features = []
        for start in range(0, len(photos), BATCH):
            images = [prepare(ImageOps.exif_transpose(Image.open(photo))) for photo in photos[start : start + BATCH]]
            features.append(model.encode_image(torch.stack(images), normalize=True))
        return torch.cat(features).numpy()

    return encode


def listed(listing: str) -> tuple[list[str], list[Any]]:
    labelled = json.loads(Path(listing).read_text(encoding="utf-8"))
    return list(labelled), list(labelled.values())


@cache
def one_blas_thread() -> None:
    """NumPy's and SciPy's threads would wait for each other, which makes a fit several times as slow."""
    threadpool_limits(1, "blas")


def regression(labels: list[Any]) -> tuple[Any, np.ndarray]:
    """An estimator for such labels, and its targets."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer

    one_blas_thread()
    if isinstance(labels[0], str):
        return LogisticRegression(C=100), np.array(labels)
    return OneVsRestClassifier(LogisticRegression(C=100)), MultiLabelBinarizer().fit_transform(labels)


def add(listing: str) -> None:
    """Decode each photo, and copy it to a name that its pixels give it."""
    (folder := Path("photos")).mkdir(exist_ok=True)
    for photo in listed(listing)[0]:
        shutil.copyfile(photo, folder / hashlib.sha256(Image.open(photo).tobytes()).hexdigest())


def fit(backbone: str, listing: str, tasks: str = "1") -> None:
    photos, labels = listed(listing)
    FEATURES.write_bytes(pickle.dumps((encoder(backbone)(photos), labels)))
    refit(tasks)


def teach(backbone: str, listing: str) -> None:
    (features, labels), (photos, more) = pickle.loads(FEATURES.read_bytes()), listed(listing)
    FEATURES.write_bytes(pickle.dumps((np.concatenate([features, encoder(backbone)(photos)]), labels + more)))
    refit()


def refit(tasks: str = "1") -> None:
    """After each task's share of the photos, fit on four fifths of all so far, and score the others."""
    features, labels = pickle.loads(FEATURES.read_bytes())
    order = np.random.RandomState(0).permutation(len(labels))
    for task in range(1, int(tasks) + 1):
        rows = order[order < len(labels) * task // int(tasks)]
        model, targets = regression([labels[row] for row in rows])
        held = len(rows) // 5
        if len(np.unique(targets[held:])) > 1:  # a first task may have one class
            model.fit(features[rows[held:]], targets[held:])
            print(model.score(features[rows[:held]], targets[:held]))
    MODEL.write_bytes(pickle.dumps(model))


def validate() -> None:
    from sklearn.model_selection import KFold, cross_val_score

    features, labels = pickle.loads(FEATURES.read_bytes())
    model, targets = regression(labels)
    print(cross_val_score(model, features, targets, cv=KFold(5, shuffle=True, random_state=0)))


def predict(backbone: str, listing: str) -> np.ndarray:
    answers = pickle.loads(MODEL.read_bytes()).predict(encoder(backbone)(listed(listing)[0]))
    print(json.dumps(answers.tolist()))
    return answers


def evaluate(backbone: str, listing: str) -> None:
    from sklearn.metrics import classification_report

    print(classification_report(regression(listed(listing)[1])[1], predict(backbone, listing), zero_division=0))


def serve(backbone: str) -> None:
    import uvicorn
    from fastapi import FastAPI, UploadFile

    app, model, encode = FastAPI(), pickle.loads(MODEL.read_bytes()), encoder(backbone)

    @app.post("/predict")
    def answer(file: UploadFile) -> dict[str, Any]:
        return {"label": model.predict(encode([io.BytesIO(file.file.read())])).tolist()[0]}

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    functions = (add, fit, teach, refit, validate, predict, evaluate, serve)
    {function.__name__: function for function in functions}[sys.argv[1]](*sys.argv[2:])
