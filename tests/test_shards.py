import io
import json
import os
import tarfile

import numpy as np
import pytest
import webdataset
from PIL import Image

import tiny
from keepsight.artifacts.images import decode
from keepsight.artifacts.shards import Shards
from keepsight.data import sharding
from keepsight.errors import KeepsightError
from storing import Stored
from test_images import ODD_IMAGES, rotated_photo


def test_webdataset_reads_the_shards_and_the_index_finds_the_same_images(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_IMAGES", 10)
    files = tiny.files()
    folder = Stored(tmp_path, files).shard()
    tars = sorted(str(path) for path in folder.glob("train-*.tar"))
    samples = list(webdataset.WebDataset(tars, shardshuffle=False))
    assert (len(tars), len(samples)) == (4, 36)
    for sample in samples:
        source = json.loads(sample["json"])["source"]
        assert sample["png"] == files[source]
        assert tiny.CLASSES[int(sample["cls"])] == source.split("/")[1]
    shards = Shards(folder)
    assert [blob.read() for blob in shards.blobs("train", np.arange(36))] == [sample["png"] for sample in samples]
    assert shards.labels("train").tolist() == [int(sample["cls"]) for sample in samples]


def test_another_folder_and_other_file_times_give_the_same_bytes(tmp_path):
    files = tiny.files()
    first = Stored(tmp_path, files)
    second = Stored(tmp_path / "else where", dict(reversed(files.items())))
    for path in second.folder.iterdir():
        os.utime(path, (1, 1))
    assert tiny.contents(first.folder) == tiny.contents(second.folder)
    assert tiny.contents(first.shard()) == tiny.contents(second.shard())
    with tarfile.open(first.shard() / "test-000000.tar") as tar:
        assert {(member.mtime, member.uid, member.uname) for member in tar} == {(0, 0, "")}


def test_a_plain_decoder_reads_every_sharded_image_as_ours_reads_the_original(tmp_path):
    files = {f"test/odd/{name}": data for name, (data, _) in ODD_IMAGES.items()} | {
        "test/turned/a.jpg": rotated_photo()
    }
    samples = list(webdataset.WebDataset(str(Stored(tmp_path, files).shard() / "test-000000.tar"), shardshuffle=False))
    assert len(samples) == len(files)
    for sample in samples:
        data = next(sample[ending] for ending in ("png", "jpg", "webp") if ending in sample)
        original = decode(files[json.loads(sample["json"])["source"]])
        assert np.array_equal(Image.open(io.BytesIO(data)).convert("RGB"), original)
        assert np.array_equal(decode(data), original)


def test_a_large_photo_is_reduced(tmp_path):
    files = {f"test/{name}/a.jpg": tiny.encoded(tiny.picture(name, 0).resize((2048, 1024)), "JPEG") for name in "ab"}
    blob = Shards(Stored(tmp_path, files).shard()).blobs("test", np.array([0]))[0]
    assert decode(blob.read()).size == (1024, 512)


def test_a_damaged_archive_in_data_is_named(tmp_path):
    stored = Stored(tmp_path, tiny.files())
    archive = stored.folder / "train.zip"
    archive.write_bytes(archive.read_bytes()[:1000])
    with pytest.raises(KeepsightError, match="cut short or damaged"):
        stored.shard()
