"""Mammoth's own main.py on a folder of photos. `benchmarks.mammoth` starts it in Mammoth's clone.

python mammoth_side.py PHOTOS [Mammoth's arguments]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

sys.path[0] = str(Path.cwd())
PHOTOS = Path(sys.argv.pop(1))

import main  # noqa: E402
from datasets import register_dataset  # noqa: E402
from datasets.utils.continual_dataset import ContinualDataset, store_masked_loaders  # noqa: E402

CLASSES = sorted(folder.name for folder in (PHOTOS / "train").iterdir())


class Split(Dataset):
    def __init__(self, name: str) -> None:
        files = sorted((PHOTOS / name).glob("*/*"))
        self.data, self.targets = np.array(list(map(str, files))), [CLASSES.index(one.parent.name) for one in files]
        self.is_training, self.transform = name == "train", None  # the method puts CLIP's transform here

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, position: int) -> tuple[object, ...]:
        image = self.transform(Image.open(self.data[position]))
        return (image, self.targets[position], image)[: 2 + self.is_training]


@register_dataset("photos")
class Photos(ContinualDataset):
    NAME, SETTING, SIZE = "photos", "class-il", (224, 224)
    N_CLASSES, N_CLASSES_PER_TASK, N_TASKS = len(CLASSES), 2, len(CLASSES) // 2

    def get_data_loaders(self) -> tuple[DataLoader, DataLoader]:
        return store_masked_loaders(Split("train"), Split("test"), self)

    def get_class_names(self) -> list[str]:
        return CLASSES

    get_transform = get_normalization_transform = get_denormalization_transform = staticmethod(transforms.ToTensor)
    get_loss = staticmethod(lambda: cross_entropy)


if __name__ == "__main__":
    main.main()
