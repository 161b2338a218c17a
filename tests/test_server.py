"""`keepsight serve`: its answers, its changes of model, and the exports that hold only ONNX."""

import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import imagecodecs
import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.requirements import Requirement
from PIL import Image
from pydantic import TypeAdapter

import keepsight
import mishaps
import tiny
from archives import assert_same, unpack
from keepsight.artifacts import bundle
from keepsight.commands.export import export
from keepsight.commands.project.last_model import ProjectSource, plain_model
from keepsight.errors import KeepsightError
from keepsight.params import chain
from keepsight.service import following, schemas, served
from keepsight.service.exports import ExportSource
from projects import Project
from servers import eventually, serving, started
from workspace import REPOSITORY, Workspace

IDS = ("ant", "barn_owl", "cat")
PHOTO = tiny.encoded(tiny.picture("barn_owl", 50))


@pytest.fixture(autouse=True)
def looking_often(monkeypatch):
    monkeypatch.setattr(following, "SECONDS_BETWEEN_LOOKS", 0.02)


def finish(workspace):
    workspace.plan().train().summarise()
    (workspace.layout.results / "summary.txt").touch()
    tiny.write(workspace.layout.root, {"dvc.yaml": "", "stages/train.py": ""})
    return workspace


@pytest.fixture(scope="module")
def finished(tmp_path_factory, clip):
    values = {"method": "keepsight", "tuning": "paper", "tasks": chain(1), "preparation": "whole"}
    return finish(Workspace.create(tmp_path_factory.mktemp("server") / "project", clip, IDS, {}, **values))


@pytest.fixture(scope="module")
def exports(finished):
    folders = {runtime: finished.layout.root.parent / runtime for runtime in ("torch", "onnx")}
    export(finished.layout, folders["torch"])
    Project(finished.layout.root).keepsight("export", folders["onnx"], "--onnx-only")
    return folders


def awkward_images():
    cat, turned = tiny.picture("cat", 60), Image.Exif()
    turned[0x0112] = 6
    clear = cat.resize((48, 40))
    clear.putalpha(Image.linear_gradient("L").resize(clear.size).point(lambda value: 255 * (value > 100)))
    return {
        "clear.png": tiny.encoded(clear),
        "turned.jpg": tiny.encoded(cat.resize((700, 600)), "JPEG", exif=turned),
        "oblong.webp": tiny.encoded(cat.resize((200, 30)), "WEBP"),
        "16 bits.png": tiny.encoded(Image.fromarray(np.asarray(cat.convert("L"), np.uint16) * 257)),
        "16 bits of colour.png": imagecodecs.png_encode(np.asarray(cat, np.uint16) * 257),
        "stranger ü.png": tiny.encoded(tiny.picture("stranger", 0)),
    }


def assert_answers_as_predict(client, folder, images, tolerance, **options):
    expected = keepsight.load(folder).predict(list(images.values()), **options)
    for (name, content), row in zip(images.items(), expected, strict=True):
        answer = client.ask(content, name, **options).json()
        # A novelty is a rank, so the last bits of a feature can move it by one held-out photo.
        assert answer.pop("novelty", None) == pytest.approx(row.pop("novelty", None), abs=0.1)
        assert_same(answer, row | {"path": name}, tolerance)
        TypeAdapter(schemas.Label | schemas.Tags | schemas.Text).validate_python(answer, extra="forbid")
    return expected


@pytest.mark.parametrize(("runtime", "tolerance"), [("torch", 1e-5), ("onnx", 2e-3)])
def test_the_server_gives_the_answers_of_predict(exports, runtime, tolerance):
    with serving(exports[runtime]) as client:
        assert client.get("/model").json()["runtime"] == runtime
        assert_answers_as_predict(client, exports["torch"], awkward_images(), tolerance, top=3)
        (row,) = assert_answers_as_predict(client, exports["torch"], {"a.png": PHOTO}, tolerance)
        assert (row["label"], row["id"]) == ("barn owl", "barn_owl")
        as_field = client.post("/predict", files={"file": PHOTO}, data={"top": 2})
        assert len(as_field.json()["top"]) == 2
        broken = client.ask(tiny.encoded(tiny.picture("cat", 0))[:200])
        assert (broken.status_code, "truncated" in broken.json()["error"]) == (422, True)
        assert client.ask(PHOTO, question="what?").status_code == 400


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_it_rejects_as_predict_does_and_counts_the_share(exports, runtime):
    images = {name: tiny.encoded(tiny.picture(name, 0)) for name in (*IDS, "stranger 1", "stranger 2", "stranger 3")}
    expected = [row["id"] for row in keepsight.load(exports["torch"]).predict(images.values(), reject=0.3)]
    assert 0 < expected.count(None) < len(images)
    with serving(exports[runtime], usual=served.Ask(reject_rate=0.3)) as client:
        assert [client.ask(content).json()["id"] for content in images.values()] == expected
        assert all(client.ask(content, reject=False).json()["id"] for content in images.values())
        assert client.metric("rejected_share") == expected.count(None) / len(images)
        assert client.metric("photos_total", outcome="rejected") == expected.count(None)
        assert client.metric("requests_total", status="200") == 2 * len(images)


def test_an_onnx_export_holds_no_more_than_the_graph_needs(exports):
    folder = exports["onnx"]
    named = "README.md classes.txt ids.txt keepsight.json model.onnx preparation.zip requirements.txt weights"
    assert sorted(path.name for path in folder.iterdir()) == named.split()
    assert (folder / "ids.txt").read_text().split() == list(IDS)
    assert "keepsight serve THIS_FOLDER" in (folder / "README.md").read_text()
    assert onnxruntime.InferenceSession(folder / "model.onnx").get_outputs()[0].shape == ["N", 3]
    with pytest.raises(KeepsightError, match="holds only an ONNX graph"):
        keepsight.load(folder)


def test_a_damaged_onnx_export_is_named(exports, tmp_path):
    folder = shutil.copytree(exports["onnx"], tmp_path / "model")
    weights = min(folder.glob("weights/*"))
    mishaps.zero_some_bytes(weights)
    with pytest.raises(KeepsightError, match=f"{weights.name} is cut short or damaged"):
        ExportSource(folder).load()
    weights.unlink()
    with pytest.raises(KeepsightError, match=r"lacks 1 file.* If it is an update"):
        ExportSource(folder).load()


def test_a_graph_without_novelty_answers_and_refuses_to_reject(exports, tmp_path):
    folder = shutil.copytree(exports["onnx"], tmp_path / "model")
    about, _ = bundle.read_info(folder)
    graph = onnx.load(folder / "model.onnx", load_external_data=False)
    assert graph.graph.output.pop().name == "novelty"
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    (folder / "keepsight.json").unlink()
    bundle.seal(folder, about, None)
    with serving(folder) as client:
        assert client.ask(PHOTO).json() == {"path": "photo.png", "label": "barn owl", "id": "barn_owl"}
        refused = client.ask(PHOTO, reject=True)
        assert (refused.status_code, "cannot reject" in refused.text) == (400, True)
    with pytest.raises(KeepsightError, match="cannot reject"):
        serving(folder, usual=served.Ask(reject_rate=0.1))


def link_listed_packages(requirements, site):
    """Those that a requirements file lists and all that they need, as a new environment would have them."""
    site.mkdir()
    waiting = [line for line in requirements.read_text().splitlines() if not line.startswith("#")]
    while waiting:
        wanted = Requirement(waiting.pop())
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        package = metadata.distribution(wanted.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
                waiting += package.requires or []


def test_the_command_serves_an_onnx_export_with_only_the_listed_packages(exports, tmp_path):
    link_listed_packages(exports["onnx"] / "requirements.txt", site := tmp_path / "site")
    assert not [path for path in site.iterdir() if re.match("torch|dvc|scipy", path.name)]
    environment = {"PYTHONPATH": f"{site}:{REPOSITORY / 'src'}"}
    with started(
        "-S", "-m", "keepsight", "serve", exports["onnx"], "--top", 2, cwd=tmp_path, env=environment
    ) as client:
        assert client.get("/health").status_code == 200
        answer = client.ask(PHOTO).json()
        assert (answer["id"], len(answer["top"])) == ("barn_owl", 2)
        deep = client.ask(awkward_images()["16 bits of colour.png"])
        assert (deep.status_code, "needs the package imagecodecs" in deep.text) == (422, True)


@pytest.mark.slow
def test_the_command_in_a_project_follows_a_teach_and_its_undo(project, clip_source, tmp_path):
    project.set(backbone=f"local-dir:{clip_source}", image_size=None, precision="float32")
    project.keepsight("teach", tiny.write(tmp_path / "first", tiny.files(("ant", "cat"))))
    more = tiny.write(tmp_path / "more", tiny.files(["barn_owl"]))
    with started("-m", "keepsight", "serve", cwd=project.root) as client:
        before = client.ask(PHOTO, top=9).json()
        assert answers_during(client, lambda: project.keepsight("teach", more), clients=1) == [(200, 2), (200, 3)]
        assert client.ask(PHOTO).json()["id"] == "barn_owl"
        project.keepsight("teach", "--undo")
        eventually(lambda: client.ask(PHOTO, top=9).json() == before)


def answers_during(client, change, clients=4):
    """Each different answer that the clients get, from before the change until the new model has answered."""
    seen, stop = set(), threading.Event()

    def keep_asking():
        while not stop.wait(0.02):
            answer = client.ask(PHOTO, top=9)
            seen.add((answer.status_code, answer.headers.get("x-keepsight-model"), len(answer.json().get("top", ""))))

    with ThreadPoolExecutor(clients) as pool:
        loops = [pool.submit(keep_asking) for _ in range(clients)]
        try:
            eventually(lambda: seen)
            change()
            eventually(lambda: len(seen) > 1)
        finally:
            stop.set()
    assert [loop.exception() for loop in loops] == [None] * clients
    return sorted((status, classes) for status, _, classes in seen)


def test_a_new_export_is_taken_without_a_dropped_request_and_a_damaged_one_is_not(exports, tmp_path, capsys):
    smaller = keepsight.Classifier.load(exports["torch"])
    smaller.remove("ant")
    smaller.save(tmp_path / "smaller")
    folder = shutil.copytree(exports["torch"], tmp_path / "model")
    with serving(folder) as client:
        before = client.ask(PHOTO, top=9).json()
        for file in folder.glob("*/*.safetensors"):
            file.write_bytes(b"")  # as a copy over it begins
        shutil.copy(tmp_path / "smaller/keepsight.json", folder)
        assert "cut short or damaged" in eventually(lambda: client.get("/model").json()["fault"])
        assert (client.ask(PHOTO, top=9).json(), client.metric("model_is_stale")) == (before, 1)
        found = answers_during(client, lambda: shutil.copytree(tmp_path / "smaller", folder, dirs_exist_ok=True))
        assert found == [(200, 2), (200, 3)]
        assert [known["id"] for known in client.get("/model").json()["classes"]] == ["barn_owl", "cat"]
        assert (client.metric("model_is_stale"), client.metric("model_changes")) == (0, 1)
    assert "stays, as the new one fails" in capsys.readouterr().err


def test_a_projects_model_outlasts_its_files_until_the_next_run_has_finished(finished, tmp_path):
    workspace = finished.copy(tmp_path / "w", method="gda")
    with serving(ProjectSource(workspace.layout, plain_model)) as client:
        before = client.ask(PHOTO, top=3, reject=True)
        shutil.rmtree(workspace.layout.results)
        workspace.layout.work.rename(tmp_path / "aside")
        assert client.ask(PHOTO, top=3, reject=True).json() == before.json()
        (tmp_path / "aside").rename(workspace.layout.work)
        finish(workspace)
        eventually(lambda: client.get("/model").json()["version"] != before.headers["x-keepsight-model"])
        assert client.ask(PHOTO, top=3).json()["top"] != before.json()["top"]


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_an_update_leaves_the_tower_out_and_is_served_once_it_is_copied_over(finished, exports, tmp_path, int8):
    folder, update, whole = tmp_path / "model", tmp_path / "update", tmp_path / "whole"
    export(finished.layout, folder, onnx_only=True, int8=int8)
    later = finish(finished.copy(tmp_path / "later", shots=4).call("features"))
    export(later.layout, update, update_of=folder, int8=int8)
    export(later.layout, whole, onnx_only=True, int8=int8)
    earlier, sent, needed = (set(tiny.contents(place)) for place in (folder, update, whole))
    assert sent == {name for name in needed if name not in earlier or not name.startswith("weights/")}
    tower = sum(file.stat().st_size for file in folder.glob("weights/*") if (whole / "weights" / file.name).exists())
    assert tower >= 2 * 12 * 32**2 * (1 if int8 else 4) * 0.6  # most of the matrices of its two blocks
    with serving(whole) as client:
        expected = client.ask(PHOTO, top=3).json()
    with serving(folder) as client:
        assert answers_during(client, lambda: shutil.copytree(update, folder, dirs_exist_ok=True)) == [(200, 3)] * 2
        assert client.ask(PHOTO, top=3).json() == expected
    for earlier_export, message in [(exports["torch"], "made with --onnx-only"), (update, "another folder")]:
        with pytest.raises(KeepsightError, match=message):
            export(later.layout, update, update_of=earlier_export, replacing=True)


@pytest.mark.slow
def test_an_onnx_tagger_gives_the_tags_of_predict(scenes, tmp_path):
    workspace = finish(scenes.copy(tmp_path / "w", method="keepsight", tagging="own", tasks=chain(1), upstream=[]))
    export(workspace.layout, tmp_path / "model", onnx=True, demand={"threshold": 0.3})
    images = {f"{number}.png": tiny.scene(["ant", name], number) for number, name in enumerate(tiny.CLASSES)}
    for runtime in ("onnx", "torch"):
        with serving(ExportSource(tmp_path / "model", with_torch=runtime == "torch")) as client:
            assert client.get("/model").json()["runtime"] == runtime
            rows = assert_answers_as_predict(client, tmp_path / "model", images, 5e-3)
    assert max(len(row["labels"]) for row in rows) > 1


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, names = (
        tmp_path_factory.mktemp("stored"),
        ("onnx-keepsight", "multi-zero-shot", "smolvlm-eca", "own-tutorial"),
    )
    return unpack("0.4.0", folder, only=names)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("onnx-keepsight", {"top": 2, "reject": True}),
        ("multi-zero-shot", {}),
        ("smolvlm-eca", {"question": "what is it"}),
    ],
)
def test_classifiers_taggers_and_captioners_of_an_earlier_release_are_served(stored, name, options):
    with serving(stored / name) as client:
        assert_answers_as_predict(client, stored / name, {"a.png": PHOTO}, 1e-5, **options)
        assert client.ask(PHOTO, top=1).status_code == (200 if "top" in options else 400)


def test_an_exports_own_code_runs_only_if_it_is_trusted(stored):
    with pytest.raises(KeepsightError, match="--trust-code"):
        ExportSource(stored / "own-tutorial").load()
    (expected,) = keepsight.load(stored / "own-tutorial", trust_code=True).predict(PHOTO)
    with serving(ExportSource(stored / "own-tutorial", trust_code=True)) as client:
        assert client.ask(PHOTO).json()["label"] == expected["label"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_an_export_without_ids_is_served_and_refuses_to_reject(release, tmp_path):
    folder = unpack(release, tmp_path, only=["single-gda"]) / "single-gda"
    with serving(folder) as client:
        assert_answers_as_predict(client, folder, {"a.png": PHOTO}, 1e-5, top=2)
        assert "cannot reject" in client.ask(PHOTO, reject=True).json()["error"]


def test_the_description_names_the_upload_the_options_and_the_answers(exports):
    with serving(exports["onnx"]) as client:
        described = client.get("/openapi.json").json()
    operation = described["paths"]["/predict"]["post"]
    assert sorted(described["paths"]) == ["/health", "/metrics", "/model", "/predict"]
    assert [option["name"] for option in operation["parameters"]] == ["top", "reject", "reject_rate", "question"]
    assert operation["requestBody"]["content"]["multipart/form-data"]["schema"]["required"] == ["file"]
    assert re.findall(r"schemas/(\w+)", json.dumps(operation["responses"]["200"])) == ["Label", "Tags", "Text"]
