"""A classifier's folder without DVC, on which the commands and the stages can be called quickly."""

import itertools
import shutil
from pathlib import Path

import keepsight
import tiny
from keepsight.artifacts.layout import Layout
from keepsight.commands import add
from keepsight.commands.export import export
from keepsight.commands.project.choice import choice_of
from keepsight.commands.use import use
from keepsight.data.ingest import Choices
from keepsight.params import load
from workspace import REPOSITORY, Workspace


def photos(numbers=range(5), **folders):
    """By folder name, what its photos show."""
    return {
        f"{name}/{shows}{n}.png": tiny.encoded(tiny.picture(shows, n))
        for name, shows in folders.items()
        for n in numbers
    }


class Shelf:
    def __init__(self, root, clip, files, names=None):
        self.layout, self._sources = Layout(root), itertools.count()
        for folder in ("gin", "pipeline"):
            shutil.copytree(REPOSITORY / folder, root / folder)
        shutil.copy(REPOSITORY / "params.yaml", root)
        shutil.copytree(clip, self.layout.backbone)
        self.first = self.add("shelf", files, names)
        self.use(preset="classifier", downstream="shelf", upstream=[], image_size=0, precision="float32")

    @property
    def params(self):
        return load(self.layout.params)

    def add(self, name, files, names=None):
        source = tiny.write(self.layout.root.parent / f"source-{next(self._sources)}", files)
        names_file = None
        if names:
            (names_file := Path(f"{source}.txt")).write_text("".join(f"{key} {name}\n" for key, name in names.items()))
        add.add(self.layout, add.Request(name, source, Choices(names_file=names_file), replace=True))
        return source

    def use(self, **options):
        return use(self.layout, choice_of(options))

    def append(self, files, names=None, **options):
        self.add(name := f"week-{len(self.params.appended)}", files, names)
        return self.use(append=name, **options)

    def correct(self, *rows, header="image,new_label"):
        (table := self.layout.root.parent / "fixes.csv").write_text("\n".join([header, *rows]))
        return self.use(correct=table)

    def planned(self):
        workspace = Workspace(self.layout.root, self.params)
        for folder in (self.layout.plan, self.layout.own_folders(self.params.downstream).shards):
            shutil.rmtree(folder, ignore_errors=True)
        return workspace.call("shard", "zero_shot", "features", "photos").plan()

    def labels(self):
        """The id of each photo's class by its pixel digest, for the learned photos and for the scored ones."""
        self.planned()
        run = self.layout.run_files(self.params.task_count)
        sides = run.training_images(), run.scored_images()
        return [dict(zip(side.pixels(), [run.own_ids[place] for place in side.labels], strict=True)) for side in sides]

    def counts(self):
        """The number of photos of each class, by its id."""
        ids = [class_id for side in self.labels() for class_id in side.values()]
        return {class_id: ids.count(class_id) for class_id in ids}

    def model(self):
        workspace = self.planned().train()
        workspace.summarise(with_report=True)
        export(self.layout, self.layout.root.parent / "model")
        return keepsight.load(self.layout.root.parent / "model")
