"""Work that a command leaves out changes no result."""

import hashlib
import io
import json
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import tiny
from keepsight import Classifier, KeepsightError
from keepsight.artifacts.backbone_info import WEIGHTS_FILE
from keepsight.artifacts.images import original, pixel_digest
from keepsight.backbones import loading
from keepsight.data import head_start, ingest, sharding
from keepsight.data.readers import detection
from keepsight.distributed import device, machine, parallel
from keepsight.inference import rejection
from keepsight.inference.living_classifier import LivingClassifier
from keepsight.pictures.reduction import decode, reduced_file
from keepsight.pictures.rendering import CROP, WHOLE
from keepsight.pipeline import fingerprints
from keepsight.pipeline.stages import method as method_stage
from keepsight.pipeline.with_dvc import large_outputs, repository


def large(name, number=0, size=(2000, 1500)):
    return tiny.picture(name, number).resize(size, Image.Resampling.BILINEAR)


def test_a_large_photo_keeps_its_digest_and_is_reduced_by_its_pixels_alone():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = tiny.encoded(large("ant", size=(2003, 1501)), "JPEG", exif=exif)
    upright = original(photo)
    assert pixel_digest(upright) == hashlib.sha256(b"RGB 1501 " + upright.tobytes()).digest()[:16]
    assert reduced_file(photo, WHOLE) == reduced_file(np.asarray(upright), WHOLE)
    upright.resize((512, 683), Image.Resampling.BICUBIC).save(exact := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    assert reduced_file(photo, CROP)[1] == exact.getvalue()  # as stored models were given it
    quick = np.asarray(decode(reduced_file(photo, WHOLE)[1]), float)
    assert np.abs(quick - np.asarray(decode(exact.getvalue()))).mean() < 1


@pytest.mark.parametrize(("rendering", "decoded_again"), [(WHOLE, 0), (CROP, 2)])
def test_photos_that_were_reduced_as_they_were_checked_give_the_same_shards(tmp_path, rendering, decoded_again):
    files = {f"{name}/0.jpg": tiny.encoded(large(name, size=(1450, 1450)), "JPEG") for name in ("ant", "bee")}
    listing = detection.read(tiny.write(tmp_path / "photos", files), tmp_path)
    ingest.ingest(listing, ingest.Choices(is_run_next=True), tmp_path / "data")
    with mock.patch.object(head_start, "reduced_file", wraps=reduced_file) as decoding:
        sharding.write_shards(tmp_path / "data", tmp_path / "first", rendering)
        assert decoding.call_count == decoded_again
        sharding.write_shards(tmp_path / "data", tmp_path / "second", rendering)
        assert decoding.call_count == decoded_again + 2
    assert tiny.contents(tmp_path / "first") == tiny.contents(tmp_path / "second")


@pytest.mark.parametrize(("least_seconds", "errands"), [(-1, 1), (1e9, 0)])
def test_only_long_jobs_go_to_threads_and_their_results_stay_in_order(monkeypatch, least_seconds, errands):
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.setattr(parallel, "_WORTH_A_THREAD", least_seconds)
    monkeypatch.setattr(parallel, "_WORTH_AN_ERRAND", -1)
    with parallel.meanwhile(errand := mock.Mock()):
        numbers, threads = zip(*parallel.threaded(lambda job: (job, threading.get_ident()), range(99)), strict=True)
    assert numbers == tuple(range(99))
    assert errand.call_count == errands == (threads[-1] != threading.get_ident())


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(loading, "_LEAST_MAPPED_FILE", 0)
    monkeypatch.setattr(loading, "_LEAST_MAPPED_TENSOR", 0)
    monkeypatch.setattr(large_outputs, "_LEAST_LINKED_BYTES", 2**16)


def test_mapped_weights_are_the_files_and_a_change_reaches_no_other_model(either, all_is_large):
    weights, content = loading.SavedWeights(either, mapped=True), (either / WEIGHTS_FILE).read_bytes()
    changed = weights.model(weights.info.image_size)
    assert not any(parameter.untyped_storage().resizable() for parameter in changed.parameters())  # not torch's own
    for parameter in changed.parameters():
        parameter.add_(1)
    for size in (weights.info.image_size, 16):
        read = loading.load_model(either, size).state_dict()
        torch.testing.assert_close(weights.model(size).state_dict(), read, rtol=0, atol=0)
    assert (either / WEIGHTS_FILE).read_bytes() == content


def test_the_backbone_is_hashed_once_and_linked_into_the_cache(project, clip_source, all_is_large, monkeypatch):
    project.set(backbone=f"local-dir:{clip_source}", image_size=None)
    monkeypatch.setattr(fingerprints, "md5", md5 := mock.Mock(wraps=fingerprints.md5))
    project.run("backbone")
    weights = project.layout.backbone / WEIGHTS_FILE
    content = weights.read_bytes()
    assert [call.args[0].parent.name for call in md5.call_args_list].count("backbone") == 1
    with repository(project.root) as repo:
        assert weights.samefile(repo.cache.local.oid_to_path(hashlib.md5(content).hexdigest()))
        assert not repo.status("backbone")
    weights.chmod(0o644)
    weights.write_bytes(content[:-4] + b"oops")  # which damages the cache too
    assert project.run("backbone") == ["backbone"]
    assert weights.read_bytes() == content


def test_use_asks_a_method_again_only_when_its_answer_can_differ(project, monkeypatch):
    monkeypatch.setattr(method_stage, "described", asked := mock.Mock(wraps=method_stage.described))
    said = project.keepsight("use", "--method", "gda")
    assert project.keepsight("use", "--method", "gda").splitlines()[:-2] == said.splitlines()[:-2]
    assert asked.call_count == 1
    with pytest.raises(KeepsightError, match="Unknown setting"):
        project.keepsight("use", "--bind", "nothing = 1")
    with (project.root / "gin/gda.gin").open("a") as file:
        file.write("nothing = 1\n")
    with pytest.raises(KeepsightError, match="sets nothing"):
        project.keepsight("use", "--seed", 1)


@pytest.mark.skipif(machine.may_have_accelerator(), reason="Only torch knows an accelerator.")
def test_light_commands_import_no_torch(project):
    assert machine.native_precision() == device.native_precision()
    assert (machine.fastest_precision() == "int8") == device.is_x86_with_avx2()
    project.keepsight("use", "--seed", 1)
    for words in (["use", "--seed", 2, "--backbone", "clip-vit-b16"], ["status"]):
        imported = project.command("keepsight", *words, PYTHONPROFILEIMPORTTIME="1")
        assert " keepsight.params\n" in imported
        assert " torch\n" not in imported


def test_novelty_and_the_inbox_cost_nothing_unless_they_are_needed(project, clip_source, tmp_path, monkeypatch):
    names, inbox = tiny.CLASSES[:2], [tiny.picture(name, 9) for name in tiny.CLASSES[:3]]
    model = Classifier(f"local-dir:{clip_source}", precision="float32")
    model.fit([tiny.picture(name, 0) for name in names], names, unlabelled=inbox)
    with pytest.raises(ValueError, match="at least two training images"):
        model.predict([b"no image"], reject=True)
    learn = LivingClassifier.with_inbox_learned
    with mock.patch.object(LivingClassifier, "with_inbox_learned", autospec=True, side_effect=learn) as refit:
        model.partial_fit([], [], strangers=[tiny.picture("yak", 0)])
        assert refit.call_count == 0
        model.partial_fit([], [], strangers=inbox[2:])
        assert refit.call_count == 1

    model.partial_fit([tiny.picture(name, 1) for name in names], names).save(tmp_path / "model")
    inbox[0].save(tmp_path / "photo.png")
    monkeypatch.setattr(rejection, "measure", measure := mock.Mock(wraps=rejection.measure))
    words = "predict", "--model", tmp_path / "model", tmp_path / "photo.png"
    assert names[0] in project.keepsight(*words)
    assert measure.call_count == 0
    assert "novelty" in json.loads(project.keepsight(*words, "--json"))[0]
