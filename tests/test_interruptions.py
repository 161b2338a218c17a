"""Every command that writes is all or nothing, and leaves a user's own files alone."""

import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from dvc.repo import Repo

import interrupting
import tiny
from keepsight.artifacts.layout import Layout
from keepsight.commands import add, describe, first_run, init, refresh, use
from keepsight.commands.project import locking, params_file, pinned, standalone, template
from keepsight.commands.project.choice import choice_of
from keepsight.commands.project.tools import git
from keepsight.data.ingest import Choices
from keepsight.errors import KeepsightError
from keepsight.pipeline import release
from projects import Project
from workspace import REPOSITORY

THOROUGH = "EVERY_FAULT" in os.environ  # every kind of fault at every step, which takes minutes
CORE = (".dvcignore", ".gitignore", "dvc.yaml", "params.yaml", "stages/train.py", "gin/zero-shot.gin", release.PIN_FILE)
CORE += ("pipeline/local.yaml",)
CATALOGUES = {
    "pipeline/datasets.yaml": b"{}",
    "pipeline/backbones.yaml": (REPOSITORY / "pipeline/backbones.yaml").read_bytes(),
    "pipeline/presets/small.yaml": b"starter: &one {downstream: pets, tasks: 1, method: zero-shot}\nclassifier: *one",
}


@pytest.fixture(scope="module", autouse=True)
def small(tmp_path_factory):
    """A release with few files and one starter set, since each file adds steps. Returns its files, and the photos."""
    home = tmp_path_factory.mktemp("small")
    photos = tiny.write(home / "photos", tiny.files(["ant", "bee"], train=2, test=1))
    files = {name: content for name, content in template.installed().items() if name in CORE} | CATALOGUES
    add.add(Layout(tiny.write(home / "starter", CATALOGUES)), add.Request("pets", photos, Choices()))
    with (
        mock.patch.object(template, "installed", lambda vendored=False: files),
        mock.patch.object(release, "starter_data", lambda root: home / "starter/data"),
    ):
        yield files, tiny.write(home / "more", tiny.files(["cat", "dog"], train=2, test=1))


@pytest.fixture(scope="module")
def made(small, tmp_path_factory):
    init.create(root := tmp_path_factory.mktemp("made") / "project")
    git(root, "gc", "--quiet")  # fewer files to copy at each step
    shutil.rmtree(root / ".git/hooks", ignore_errors=True)
    return Project(root)


@pytest.fixture
def project(made, tmp_path):
    return made.copy(tmp_path / "project")


def seen(folder):
    """All files but those that Git, DVC and a command that is at work keep for themselves."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [one for one in folders if one not in (".git", "tmp", "cache") and ".keepsight-init" not in one]
        found |= {Path(parent, name).relative_to(folder).as_posix(): Path(parent, name).read_bytes() for name in files}
    return found


def next_command(folder):
    with locking.locked(Layout(folder)):
        pass


def assert_all_or_nothing(start, command, room, recover=next_command, check=None, between=None, stride=1):
    """After Ctrl-C or a full disk that holds at once, and after a kill once any command has started.

    It is killed at every step. The other two need a run for each step, and so take turns at every `stride`th.
    """
    *killed, whole = interrupting.killed(start, command, room)
    before, after, repeated = seen(start), seen(whole), []
    assert killed
    assert before != after
    faults = [(step, turn % 2) for turn, step in enumerate(range(len(killed))[::-stride])]
    if THOROUGH:
        faults = itertools.product(range(len(killed)), (0, 1))
    for folder in (*killed, *(interrupting.stopped(start, command, room, *fault) for fault in faults)):
        if folder in killed:
            recover(folder)
        state = seen(folder)
        assert state in (before, after) or (between and between(state)), folder.name
        left = state, [path.name for path in folder.glob(".dvc/cache/**/*") if not path.stat().st_size]
        if THOROUGH or left not in repeated:  # most steps leave the same files
            repeated.append(left)
            if state != after:
                command(folder)
            assert seen(folder) == after, folder.name
            if check:
                check(folder)


def dvc_has_it_all(root):
    """DVC agrees with the pin, and can restore the data from its cache."""
    data = tiny.contents(root / "data")
    shutil.rmtree(root / "data")
    with Repo(str(root)) as repo:
        repo.checkout(str(root / "data.dvc"))
    assert tiny.contents(root / "data") == data


@pytest.mark.parametrize("name", ["more", "pets"])
def test_add(project, small, tmp_path, name):
    request = add.Request(name, small[1], Choices(), replace=name == "pets")
    assert_all_or_nothing(
        project.root, lambda root: add.add(Layout(root), request), tmp_path, check=dvc_has_it_all, stride=5
    )


def test_use_with_every_kind_of_change(project, small, tmp_path):
    project.keepsight("add", "more", small[1])
    project.keepsight("use", "--rename", "ant", "emmet")
    (tmp_path / "wrong.csv").write_text("image,new_label\ntrain/ant/0.png,bee\n")
    edits = {"correct": tmp_path / "wrong.csv", "merge": ["cat", "dog"], "rename": ["ant", "pismire"], "remove": "bee"}
    choice = choice_of({"undo": True, "append": "more", **edits})
    assert_all_or_nothing(project.root, lambda root: use.use(Layout(root), choice), tmp_path)


def test_refresh(project, small, tmp_path, monkeypatch):
    project.edit("params.yaml", "distance: nearest\n", "")
    project.edit("dvc.yaml", "# The pipeline.", "# Mine.")
    later = small[0] | {"dvc.yaml": b"# Theirs.\n", "new/one.txt": b"new", release.PIN_FILE: b"later"}
    del later["gin/zero-shot.gin"]
    monkeypatch.setattr(template, "installed", lambda vendored: later)
    releases = template.releases(project.root)
    monkeypatch.setattr(template, "releases", lambda root: releases)  # it only reads, but starts Git twice
    assert_all_or_nothing(project.root, lambda root: refresh.refresh(Layout(root)), tmp_path, stride=3)


@pytest.mark.parametrize("exists", [False, True])
def test_init(made, tmp_path, monkeypatch, exists):
    (start := tmp_path / "start").mkdir()
    if exists:
        (start / "project").mkdir()
        # The steps of building are the other case's, and only those of moving differ.
        monkeypatch.setattr(init, "_fill", lambda layout, _: tiny.write(layout.root, {"a/b": "", "dvc.yaml": "c"}))

    def recover(folder):
        with mock.patch.object(init, "_fill", side_effect=KeepsightError), pytest.raises(KeepsightError):
            init.create(folder / "project")

    def check(folder):
        assert exists or git(folder / "project", "status", "--porcelain") == ""

    assert_all_or_nothing(
        start, lambda folder: init.create(folder / "project"), tmp_path, recover, check, stride=1 if exists else 31
    )


def test_describe(project, tmp_path):
    def save(root):
        describe.save(Layout(root), root / "gin/pets.json", {"ant": ["small"]})

    assert_all_or_nothing(project.root, save, tmp_path)
    (project.root / "gin/pets.json").write_text("written meanwhile")
    with pytest.raises(KeepsightError, match="exists"):
        save(project.root)


def test_the_first_run_in_a_clone(project, tmp_path, monkeypatch):
    shutil.rmtree(project.layout.data)
    shutil.rmtree(project.root / ".dvc/cache")
    project.set(precision="float32")
    params = project.layout.params.read_bytes()
    monkeypatch.setattr(first_run.presets, "native_precision", lambda: "bfloat16")

    def only_the_data(state):
        return state == seen(tmp_path / "whole") | {"params.yaml": params}

    assert_all_or_nothing(
        project.root,
        lambda root: first_run.prepare(Layout(root)),
        tmp_path,
        between=only_the_data,
        stride=13,
        check=dvc_has_it_all,
    )


def test_the_folder_of_a_run_without_a_project(small, tmp_path):
    """Its steps are whole one by one, and the same call finishes them."""

    def prepare(folder):
        layout, choices = Layout(folder / "out"), {"downstream": small[1]}
        with standalone.claimed(layout, choices):
            standalone.prepare(layout, choices)

    def recover(folder):
        if (folder / "out/tmp").exists():
            next_command(folder / "out")

    def whole_files(state):
        after = seen(tmp_path / "whole")
        return all(content == after[name] for name, content in state.items() if name != "out/sources.json")

    (start := tmp_path / "start").mkdir()
    assert_all_or_nothing(start, prepare, tmp_path, recover, between=whole_files, stride=13)


def test_ctrl_c_while_add_rewrites_data_dvc_leaves_a_project_that_takes_the_next_add(project, small, monkeypatch):
    def replace(source, target, real=os.replace):
        if str(target).endswith("data.dvc"):
            raise KeyboardInterrupt
        real(source, target)

    with mock.patch("os.replace", replace), pytest.raises(KeyboardInterrupt):
        add.add(project.layout, add.Request("more", small[1], Choices()))
    assert git(project.root, "status", "--porcelain") == ""
    project.keepsight("add", "more", small[1])
    ours = (project.root / "data.dvc").read_bytes()
    (project.root / "data.dvc").write_bytes(b"")  # as earlier releases left it
    with pytest.raises(KeepsightError, match="remove it and pin data/ as it is with `dvc add data`"):
        project.keepsight("add", "third", small[1])
    (project.root / "data.dvc").unlink()
    monkeypatch.chdir(project.root)
    with Repo() as repo:
        repo.add("data")
    assert (project.root / "data.dvc").read_bytes() == ours


def test_what_a_user_edits_after_a_kill_is_not_taken_back(tmp_path):
    start = tiny.write(tmp_path / "start", {"a": "old", "b": "old"})
    killed = interrupting.killed(start, lambda root: locking.commit(Layout(root), {"a": b"new", "b": b"new"}), tmp_path)
    for folder in killed:
        (folder / "a").write_text("mine")
        next_command(folder)
        assert (folder / "a").read_text() == "mine"


def test_use_keeps_a_users_draft_and_the_files_permissions(project):
    (project.root / "params.yaml.new").write_text("mine")
    project.layout.params.chmod(0o660)
    project.keepsight("use", "--seed", 3)
    assert (project.root / "params.yaml.new").read_text() == "mine"
    assert project.layout.params.stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize(("name", "ending"), [("mine.txt", KeyboardInterrupt), ("dvc.yaml", None)])
def test_init_keeps_what_something_else_wrote_into_its_folder(tmp_path, monkeypatch, name, ending):
    def fill(layout, vendored):
        tiny.write(layout.root, {"dvc.yaml": "ours"})
        tiny.write(tmp_path / "project", {name: "mine"})
        if ending:
            raise ending

    monkeypatch.setattr(init, "_fill", fill)
    with pytest.raises(ending or KeepsightError):
        init.create(tmp_path / "project")
    assert tiny.contents(tmp_path) == {f"project/{name}": b"mine"}


@pytest.mark.parametrize("content", ["", '{"mine": 1}'])
def test_a_run_does_not_take_a_users_sources_json_for_its_own(tmp_path, content):
    tiny.write(tmp_path, {"sources.json": content, "params.yaml": "mine"})
    with pytest.raises(KeepsightError, match="is in use"), standalone.claimed(Layout(tmp_path), {}):
        pass


def test_replacing_a_dataset_keeps_a_users_file_in_its_folder(project, small):
    (project.layout.data / "pets/notes.txt").write_text("mine")
    pinned.pin(project.layout)
    with pytest.raises(KeepsightError, match=r"also holds notes\.txt"):
        project.keepsight("add", "pets", small[1], "--replace")


def at_once(monkeypatch, module, name, *commands):
    """Each command waits before its call of `module.name` for the other to come as far, if the other can."""
    barrier, real = threading.Barrier(2), getattr(module, name)

    def meeting(*arguments):
        with pytest.raises(threading.BrokenBarrierError):
            barrier.wait(0.5)
        return real(*arguments)

    monkeypatch.setattr(module, name, meeting)
    with ThreadPoolExecutor(2) as threads:
        return [future.exception() for future in [threads.submit(command) for command in commands]]


def test_two_uses_at_once_both_count(project, monkeypatch):
    commands = [lambda key=key: use.use(project.layout, choice_of({key: 7})) for key in ("seed", "sample_seed")]
    assert at_once(monkeypatch, params_file, "updated", *commands) == [None, None]
    assert (project.params.seed, project.params.sample_seed) == (7, 7)


def test_the_second_of_two_adds_with_one_name_is_refused(project, small, monkeypatch):
    commands = [lambda: add.add(project.layout, add.Request("more", small[1], Choices()))] * 2
    (refusal,) = filter(None, at_once(monkeypatch, pinned, "pin", *commands))
    assert "data/more exists" in str(refusal)


def test_a_command_that_has_waited_in_vain_says_so(project, monkeypatch, capsys):
    monkeypatch.setattr(locking, "PATIENCE", 0.01)
    with locking.locked(project.layout), ThreadPoolExecutor(1) as thread:
        refusal = thread.submit(project.set, seed=7).exception()
    assert "Another Keepsight command is using" in str(refusal)
    assert "Waiting for another" in capsys.readouterr().err
