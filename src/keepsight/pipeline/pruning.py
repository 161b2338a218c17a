"""Remove the outputs of stages that the params no longer have, and nothing that a stage did not write.

Some stages depend on a whole folder of other stages' outputs. A leftover there would enter their
hash, and they would run again in every other clone. DVC's cache keeps what is removed.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.params import Params
from keepsight.pipeline import origins, run_note
from keepsight.pipeline.fingerprints import Fingerprints


def prune(layout: Layout, params: Params) -> None:
    tasks, downstream = range(1, len(params.tasks) + 1), layout.own_folders(params.downstream)
    wanted = {*vars(downstream).values(), *map(layout.checkpoint, (0, *tasks)), *map(layout.evaluation, tasks)}
    for upstream in map(layout.own_folders, params.upstream):
        wanted |= {upstream.shards, upstream.scored}
    for photos in map(layout.own_folders, params.photo_sets):
        wanted |= {photos.shards, photos.training}
    if params.changes:
        wanted.add(layout.changes)
    else:
        discard(layout, layout.changes)  # also without an origin, since whatever lies there counts as the latest tasks
    folders = {path.parent for path in wanted} | {layout.work / "repeats"}
    former = layout.work / "novelty"  # this and work/repeats are outputs of release 0.4.0

    def is_dropped(out: str) -> bool:
        path = layout.root / out
        return path == former or (path.parent in folders and path not in wanted)

    for origin in origins.stored(layout).values():
        if origin.outs and all(map(is_dropped, origin.outs)):
            for path in origin.outs if origin.wrote is None else origin.wrote:
                discard(layout, layout.root / path)
            for out in origin.outs:
                with suppress(OSError):  # it is a file and gone, or it holds something of the user's
                    (layout.root / out).rmdir()
            (layout.root / origins.file_of(origin.stage)).unlink()

    if any(path not in wanted for folder in folders for path in folder.glob("*")):  # an earlier release kept no origins
        prints = Fingerprints(layout)
        for origin in origins.locked(layout).values():
            for out, written in (origin.wrote or {}).items():
                if is_dropped(out) and prints.of(out) == written:
                    discard(layout, layout.root / out)


def discard(layout: Layout, path: Path) -> None:
    """Remove an output. The last finished run can still be asked afterwards."""
    run_note.rescue(layout, path)
    remove(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
