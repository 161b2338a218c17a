"""`keepsight refresh`, against a made-up later release."""

import shutil

import pytest

import tiny
from keepsight.commands import refresh as refreshing
from keepsight.commands.init import create
from keepsight.commands.project import pinned, template
from keepsight.commands.project.tools import git
from keepsight.errors import KeepsightError
from projects import Project

GDA, GIN = "src/keepsight/methods/gda.py", "gin/dfa-moe.gin"


@pytest.fixture
def release(monkeypatch):
    files = dict(template.installed(vendored=True))
    monkeypatch.setattr(template, "installed", lambda vendored: files)
    return files


def change(release, name, old, new):
    assert old.encode() in release[name]
    release[name] = release[name].replace(old.encode(), new.encode())


def test_a_current_project_stays_as_it_is(project):
    assert "already has" in refreshing.refresh(project.layout)[0]
    assert git(project.root, "status", "--porcelain") == f"?? {template.RECORD}\n"


def test_the_users_edits_survive_one_release_after_another(release, tmp_path):
    create(tmp_path / "project", vendored=True)
    project = Project(tmp_path / "project")
    project.edit(GIN, "tau_con = 0.15", "tau_con = 0.5")
    project.edit("gin/ewc.gin", "METHOD", "# Ours\nMETHOD")
    project.set(seed=7)
    project.edit("params.yaml", "distance: nearest\n", "")
    (project.root / "gin/lwf.gin").unlink()
    tiny.write(project.root, {"src/mine.py": "mine", GDA: release[GDA].replace(b"\n", b"\r\n")})
    project.commit()

    change(release, GIN, "METHOD =", "# new\nMETHOD =")
    change(release, GDA, "1e-12", "1e-13")
    change(release, "params.yaml", "\nseed: 0", "\nseed: 1")
    release |= {"gin/new.gin": b"new", "gin/new.png": b"\0new", "gin/lwf.gin": b"changed"}
    del release["gin/ewc.gin"], release["gin/lora.gin"]
    report, has_conflicts = refreshing.refresh(project.layout)
    now = tiny.contents(project.root)
    assert not has_conflicts
    assert now[GIN] == release[GIN].replace(b"tau_con = 0.15", b"tau_con = 0.5")
    assert all(now[name] == release[name] for name in (GDA, "gin/new.gin", "gin/new.png"))
    assert b"# Ours" in now["gin/ewc.gin"]
    assert now["src/mine.py"] == b"mine"
    assert not {"gin/lora.gin", "gin/lwf.gin"} & now.keys()
    assert (project.params.seed, project.params.distance) == (7, "nearest")
    assert f"Merged with your edits: {GIN}" in report
    assert "removed them: gin/ewc.gin, gin/lwf.gin" in report

    change(release, GDA, "1e-13", "1e-14")
    change(release, GIN, "tau_con = 0.15", "tau_con = 0.1")
    report, has_conflicts = refreshing.refresh(project.layout)
    assert has_conflicts
    assert (project.root / GDA).read_bytes() == release[GDA]
    assert all(
        words in (project.root / GIN).read_text() for words in ("<<<<<<< yours", "tau_con = 0.5", "tau_con = 0.1")
    )


def test_a_project_that_init_did_not_make_is_refused(project):
    git(project.root, "commit", "--amend", "--message", "Something else")
    with pytest.raises(KeepsightError, match="use `git pull`"):
        refreshing.refresh(project.layout)


def test_a_starter_set_that_data_lacks_is_added_by_name(project):
    shutil.rmtree(project.layout.data / "composed-scenes")
    pinned.pin(project.layout)
    assert "run `keepsight add composed-scenes`" in project.keepsight("use", "starter-multilabel")
    project.keepsight("add", "composed-scenes")
    assert git(project.root, "status", "--porcelain", "data.dvc") == ""
