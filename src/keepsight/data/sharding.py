"""Turn a stored dataset into WebDataset tars, with a manifest and an index for random access."""

import io
import json
import tarfile
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from keepsight.artifacts import store
from keepsight.artifacts.images import BadImageError, decode, open_header
from keepsight.artifacts.shards import INDEX_FILE, MANIFEST, MANIFEST_FILE, TARGETS_FILE
from keepsight.artifacts.storage import damaged, digest, write_arrays, write_text
from keepsight.distributed.parallel import run_jobs
from keepsight.errors import KeepsightError

SHARD_IMAGES = 1000
MAX_SHORTER_SIDE = 512  # pixels; above what the backbones take, and far quicker to decode than a camera's file


@dataclass(frozen=True)
class _Job:
    archive: Path
    tar: Path
    first: int  # the number of the first sample within its split
    samples: list[store.Sample]


@dataclass(frozen=True)
class _Written:
    spans: list[tuple[int, int]]  # offset and size of each image in the tar
    faults: list[str]
    digest: str


def write_shards(source: Path, out: Path) -> None:
    """Shard every split of the dataset in `source`. Every image is decoded in full."""
    card = store.Card.load(source)
    out.mkdir(parents=True, exist_ok=True)
    try:
        jobs = {split: _jobs(source, split, out) for split in card.counts}
        flat = [job for split in jobs.values() for job in split]
        results = run_jobs(_write_shard, flat, f"shard {source.name}")
        written = {job.tar: result for job, result in zip(flat, results, strict=True)}
    except zipfile.BadZipFile as error:
        raise damaged(source) from error
    finally:
        _open_archive.cache_clear()
    if faults := [fault for result in written.values() for fault in result.faults]:
        raise KeepsightError("\n  ".join([f"{source} holds broken images. Add it again:", *faults]))

    index, shards = {}, {}
    for split, split_jobs in jobs.items():
        rows = [
            (sample.label, number, *span)
            for number, job in enumerate(split_jobs)
            for sample, span in zip(job.samples, written[job.tar].spans, strict=True)
        ]
        index[split] = np.array(rows, dtype=np.int64)
        if card.kind != "single-label":
            targets = [sample.target for job in split_jobs for sample in job.samples]
            write_text(out / TARGETS_FILE.format(split=split), json.dumps(targets))
        shards[split] = [
            {
                "file": job.tar.name,
                "samples": len(job.samples),
                "bytes": job.tar.stat().st_size,
                "digest": written[job.tar].digest,
            }
            for job in split_jobs
        ]
    write_arrays(out / INDEX_FILE, index)
    if own_ids := store.read_own_ids(source):
        store.write_own_ids(out, own_ids)
    about, version = card.stored()
    MANIFEST.write(out / MANIFEST_FILE, {"card": about, "shards": shards}, version)


def _jobs(source: Path, split: str, out: Path) -> list[_Job]:
    samples = store.read_samples(source, split)
    archive = store.archive_path(source, split)
    return [
        _Job(archive, out / f"{split}-{number:06d}.tar", first, samples[first : first + SHARD_IMAGES])
        for number, first in enumerate(range(0, len(samples), SHARD_IMAGES))
    ]


@lru_cache(maxsize=1)
def _open_archive(path: Path) -> zipfile.ZipFile:
    """Kept open: reading a zip's directory for every shard would make the time quadratic."""
    return zipfile.ZipFile(path)


def _write_shard(job: _Job) -> _Written:
    archive = _open_archive(job.archive)
    spans, faults = [], []
    with tarfile.open(job.tar, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, sample in enumerate(job.samples, job.first):
            try:
                ending, image = plain_image(archive.read(sample.member))
            except BadImageError as error:
                faults.append(f"{sample.source}: {error}")
                continue
            spans.append((tar.offset + tarfile.BLOCKSIZE, len(image)))
            target = {} if sample.target is None else {"target": sample.target}
            about = json.dumps({"source": sample.source, **target}).encode()
            for field, content in ((ending, image), ("cls", b"%d" % sample.label), ("json", about)):
                member = tarfile.TarInfo(f"{number:08d}.{field}")  # time 0, owner 0
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return _Written(spans, faults, digest(job.tar))


def plain_image(data: bytes) -> tuple[str, bytes]:
    """A file ending and bytes that any decoder reads as ours does: the original, where that holds."""
    image, header = decode(data), open_header(data)
    excess = min(image.size) / MAX_SHORTER_SIDE
    ending = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}.get(header.format or "")
    upright = header.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if ending and excess <= 1 and upright and header.mode in ("RGB", "L") and not header.has_transparency_data:
        return ending, data
    image.info.clear()
    buffer = io.BytesIO()
    if excess <= 1:
        image.save(buffer, "PNG")
        return "png", buffer.getvalue()
    size = (round(image.width / excess), round(image.height / excess))
    image.resize(size, Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=95, subsampling=0)
    return "jpg", buffer.getvalue()
