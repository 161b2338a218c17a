"""Turn a stored dataset into WebDataset tars, with a manifest and an index for random access."""

import io
import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from keepsight.artifacts import store
from keepsight.artifacts.images import BadImageError
from keepsight.artifacts.shards import INDEX_FILE, MANIFEST, MANIFEST_FILE, TARGETS_FILE, UNCHECKED_FILE
from keepsight.artifacts.storage import digest, write_arrays
from keepsight.data import head_start
from keepsight.data.identity import copy_identities
from keepsight.data.stretches import Stretch, stretches
from keepsight.distributed.parallel import run_jobs, threaded
from keepsight.errors import KeepsightError
from keepsight.metrics.arrays import Array
from keepsight.pictures import value_range
from keepsight.pictures.rendering import CROP, Rendering

SHARD_IMAGES = 1000


@dataclass(frozen=True)
class _Job:
    stretch: Stretch
    tar: Path
    number: int  # of the shard within its split


@dataclass(frozen=True)
class _Written:
    rows: Array  # [N, 4], as in the index
    faults: list[str]
    digest: str


def write_shards(source: Path, out: Path, rendering: Rendering = CROP) -> None:
    """Shard every split of the dataset in `source`. Every image is decoded in full.

    If `rendering` lacks a range of values, the training images fix it.
    """
    card = store.Card.load(source)
    out.mkdir(parents=True, exist_ok=True)
    jobs = {split: _jobs(source, split, out) for split in card.counts}
    flat = [job for split in jobs.values() for job in split]
    rendering = rendering.ranged(_extents(jobs.get("train", flat), source.name))
    results = run_jobs(partial(_write_shard, rendering), flat, f"shard {source.name}")
    written = {job.tar: result for job, result in zip(flat, results, strict=True)}
    if faults := [fault for result in written.values() for fault in result.faults]:
        raise KeepsightError("\n  ".join([f"{source} holds {len(faults)} image(s) that cannot be used:", *faults[:50]]))

    index, shards = {}, {}
    for split, split_jobs in jobs.items():
        index[split] = np.concatenate([written[job.tar].rows for job in split_jobs])
        if card.kind != "single-label":
            _write_field(split_jobs, "target", out / TARGETS_FILE.format(split=split))
        if split in card.unchecked:
            _write_field(split_jobs, "unchecked", out / UNCHECKED_FILE.format(split=split))
        shards[split] = [
            {
                "file": job.tar.name,
                "samples": len(written[job.tar].rows),
                "bytes": job.tar.stat().st_size,
                "digest": written[job.tar].digest,
            }
            for job in split_jobs
        ]
    write_arrays(out / INDEX_FILE, index)
    copy_identities(source, out)
    if own_ids := store.read_own_ids(source):
        store.write_own_ids(out, own_ids)
    about, version = card.stored()
    MANIFEST.write(out / MANIFEST_FILE, {"card": about, "shards": shards, **rendering.stored()}, version)


def _jobs(source: Path, split: str, out: Path) -> list[_Job]:
    found = stretches(store.archive_path(source, split), SHARD_IMAGES)
    return [_Job(stretch, out / f"{split}-{number:06d}.tar", number) for number, stretch in enumerate(found)]


def _extents(jobs: list[_Job], name: str) -> Iterator[value_range.Range | None]:
    yield from run_jobs(_extent, jobs, f"measure {name}")


def _extent(job: _Job) -> value_range.Range | None:
    return value_range.spanning(value_range.extent_of(data) for _, data in job.stretch.images())


def _write_field(jobs: list[_Job], field: str, path: Path) -> None:
    """That field of every sample as one JSON list, written a shard at a time."""
    with path.open("w", encoding="ascii") as file:
        for job in jobs:
            file.write(", " if job.number else "[")
            file.write(", ".join(json.dumps(getattr(sample, field)) for sample in job.stretch.samples()))
        file.write("]")


def _reduced(rendering: Rendering, image: tuple[store.Sample, bytes]) -> tuple[store.Sample, tuple[str, bytes] | str]:
    """The sample with its reduced file, or with what is wrong with it."""
    sample, data = image
    try:
        return sample, head_start.reduced(data, rendering)
    except BadImageError as error:
        return sample, str(error)


def _write_shard(rendering: Rendering, job: _Job) -> _Written:
    rows, faults = [], []
    with tarfile.open(job.tar, "w", format=tarfile.USTAR_FORMAT) as tar:
        files = threaded(partial(_reduced, rendering), job.stretch.images())
        for number, (sample, file) in enumerate(files, job.stretch.first):
            if isinstance(file, str):
                faults.append(f"{sample.source}: {file}")
                continue
            ending, image = file
            rows.append((sample.label, job.number, tar.offset + tarfile.BLOCKSIZE, len(image)))
            about = sample.stored()
            del about["member"], about["label"]
            for field, content in (
                (ending, image),
                ("cls", b"%d" % sample.label),
                ("json", json.dumps(about).encode()),
            ):
                member = tarfile.TarInfo(f"{number:08d}.{field}")  # time 0, owner 0
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return _Written(np.array(rows, dtype=np.int64), faults, digest(job.tar))
