"""Spare DVC the reading and copying of large outputs, which takes longer than the stages that write them."""

from typing import Any

from dvc_data.hashfile.hash_info import HashInfo

from keepsight.artifacts.layout import Layout
from keepsight.pipeline.fingerprints import Fingerprints

_LEAST_LINKED_BYTES = 2**24


def pass_on_hashes(stage: Any, layout: Layout) -> None:
    """The stage has just hashed its outputs for its origin. DVC trusts a hash until its file is written to."""
    repo, outs = stage.repo, [out.def_path for out in stage.outs]
    for file, md5 in Fingerprints(layout).of_large_files(outs).items():
        repo.state.save(str(layout.root / file), repo.fs, HashInfo("md5", md5))


def commit(stage: Any, layout: Layout) -> None:
    """As `stage.commit`, but the cache gets a hard link to the backbone's weights, which DVC makes read-only.

    No one edits them, and the stage can make them again. A project that has chosen its `cache.type` keeps to that.
    """
    repo, backbone = stage.repo, layout.backbone.relative_to(layout.root).as_posix()
    if repo.config["cache"].get("type") or backbone not in [out.def_path for out in stage.outs]:
        stage.commit()
        return
    prints = Fingerprints(layout)
    weights = [file for file, status in prints.statuses([backbone]).items() if status.st_size >= _LEAST_LINKED_BYTES]
    for file, md5 in prints.of_files(weights).items():
        repo.cache.local.add(str(layout.root / file), repo.fs, md5, hardlink=True)  # it copies where it cannot link
    prints.note_linked(weights)
    stage.commit(relink=False)
