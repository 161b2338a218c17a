"""Score a project's upstream sets with clip_benchmark, beside the baseline stage's figures.

    keepsight run --until zero_shot
    python -m benchmarks.against_clip_benchmark

It reads the original files in data/, with open_clip's own loading and preprocessing.
"""

import zipfile
from pathlib import Path

import open_clip
from clip_benchmark.metrics.zeroshot_classification import run_classification, zero_shot_classifier
from PIL import Image
from torch.utils.data import DataLoader

from keepsight.artifacts import store
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import read_json
from keepsight.params import load

if __name__ == "__main__":
    layout = Layout(Path())
    params, backbone = load(layout.params), f"local-dir:{layout.backbone}"
    model, _, preprocess = open_clip.create_model_and_transforms(backbone, force_image_size=params.image_size)
    tokenizer = open_clip.get_tokenizer(backbone)
    for name in params.upstream:
        card, samples = store.Card.load(layout.data / name), store.read_samples(layout.data / name, "test")
        with zipfile.ZipFile(store.archive_path(layout.data / name, "test")) as archive:
            chosen = [samples[sample] for sample in Features.load(layout.zero_shot(name)).ids]
            images = [(preprocess(Image.open(archive.open(sample.member))), sample.label) for sample in chosen]
        templates = [template.replace("{}", "{c}") for template in card.templates]
        classifier = zero_shot_classifier(model.eval(), tokenizer, card.classes, templates, "cpu", amp=False)
        logits, labels = run_classification(model, classifier, DataLoader(images, 32), "cpu", amp=False)
        theirs = 100 * (logits.argmax(1) == labels).float().mean()
        ours = read_json(layout.zero_shot(name) / "baseline.json")["accuracy"]
        print(f"{name}, {len(images)} images: Keepsight {ours:.2f}, clip_benchmark {theirs:.2f}")
