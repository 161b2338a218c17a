"""Projects that earlier releases made and ran. tests/released_projects.py says how they were stored."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

import archives
import keepsight
import released_projects
import tiny
from archives import assert_same
from keepsight.commands.project import moves
from keepsight.commands.refresh import refresh
from keepsight.errors import KeepsightError
from keepsight.learning.own_code import OwnCode
from keepsight.params import chain
from keepsight.pipeline import release as installed
from projects import documented_method

RELEASES = ["0.2.0", "0.3.0", "0.4.0"]


@pytest.fixture
def old(release, tmp_path):
    return released_projects.finished(release, tmp_path / "project")


@pytest.fixture
def recorded(old):
    return json.loads((old.root / "answers.json").read_text())


def validated(project):
    """Without the classes' ids, which 0.4.0 did not give."""
    found = json.loads(project.keepsight("validate", "--json"))
    assert all(figures.pop("id") for figures in found["classes"])
    return found


def predicted(project, release, *more):
    options = [] if release in released_projects.WITH_OWN_COPY else ["--top", 3, "--reject"]
    rows = json.loads(project.keepsight("predict", "photos", "--json", *options, *more))
    for row in rows:
        row.pop("novelty", None)  # answers up to 0.4.0 had none
    if release in released_projects.WITH_OWN_COPY:
        for row in rows:
            del row["id"]
    return rows


def figures(summary, release):
    """Its numbers, without the notes. Release 0.4.0 changed the kind of interval."""
    found = {}
    for key, value in summary.items():
        if isinstance(value, int | float) or (key == "intervals" and release not in released_projects.WITH_OWN_COPY):
            found[key] = value
    return found


@pytest.mark.parametrize("release", RELEASES)
def test_it_predicts_exports_and_compares_without_a_rerun(old, recorded, release, tmp_path):
    before = old.outputs()
    assert_same(predicted(old, release), recorded["predict"])
    old.keepsight("export", tmp_path / "model")
    assert_same(predicted(old, release, "--model", tmp_path / "model", "--trust-code"), recorded["predict"])
    table = old.keepsight("compare")
    assert recorded["summary"]["method"] in table
    assert f"{recorded['summary']['last_accuracy']:.1f}" in table
    assert old.outputs() == before


@pytest.mark.parametrize("release", ["0.4.0"])
def test_it_cross_validates_without_a_rerun(old, recorded):
    assert_same(validated(old), recorded["validate"])


@pytest.mark.parametrize("release", RELEASES)
def test_a_run_asks_for_a_refresh_and_changes_nothing(old):
    old.set(seed=1)
    before = old.outputs()
    with pytest.raises(KeepsightError, match="`keepsight refresh`"):
        keepsight.run(old.root)
    assert old.outputs() == before


@pytest.mark.parametrize("release", released_projects.WITH_OWN_COPY)
def test_use_writes_no_params_that_the_projects_own_copy_would_refuse(old):
    before = old.layout.params.read_bytes()
    with pytest.raises(KeepsightError, match="`keepsight refresh`"):
        old.keepsight("use", "--seed", 1)
    assert old.layout.params.read_bytes() == before


@pytest.mark.parametrize("release", ["0.4.0"])
def test_dvc_repro_asks_for_a_refresh(old):
    """The project's stage scripts are the earlier release's, and they import the installed library."""
    old.set(seed=1)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = [sys.executable, "-m", "dvc", "repro"]
    done = subprocess.run(command, cwd=old.root, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode != 0
    assert "`keepsight refresh`" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("release", RELEASES)
def test_after_refresh_it_keeps_the_users_files_and_gives_the_same_answers(old, recorded, release):
    tiny.write(old.root, {"stages/mine.py": "open('a', 'w').close()"})
    old.edit("dvc.yaml", "\nplots:", "  mine: {cmd: python -m stages.mine, outs: [a]}\n\nplots:")
    settings = {path: path.read_bytes() for path in old.root.glob("gin/keepsight.gin")}
    report, has_conflicts = refresh(old.layout)
    assert not has_conflicts, report
    for name in ("docs", "pyproject.toml", "src/keepsight"):
        assert not (old.root / name).exists()
    assert "Gda.shrinkage = 7.0" in (old.root / "gin/gda.gin").read_text()

    if recorded["summary"]["method"] == "keepsight":  # the changelog's step for the very same probabilities
        for path, content in settings.items():
            path.write_bytes(content)
    (old.layout.results / "summary.json").unlink()
    assert "mine" in old.run()
    summary, expected = old.result("summary.json"), figures(recorded["summary"], release)
    assert summary["method"] == recorded["summary"]["method"]
    assert_same({key: summary[key] for key in expected}, expected)
    assert_same(predicted(old, release), recorded["predict"])
    if "validate" in recorded:
        assert_same(validated(old), recorded["validate"])
    assert "already has" in refresh(old.layout)[0]


@pytest.mark.parametrize("release", RELEASES)
def test_the_method_of_its_tutorial_learns(release, encoded, tmp_path):
    page = archives.unpack(f"{release}-project", tmp_path / "release") / "docs/new-method.md"
    workspace = encoded.copy(tmp_path / "w", method="nearest-neighbour", tasks=chain(2), upstream=[])
    tiny.write(workspace.layout.root, documented_method(page.read_text()))
    with OwnCode(workspace.layout.root / "src").active():
        summary = workspace.plan().train().summarise()
    assert summary["frozen_last_accuracy"] < 90 < summary["last_accuracy"]


def test_a_project_can_leave_the_stitched_backbone(project):
    project.set(backbone="stitched-vit-b16")
    with pytest.raises(KeepsightError, match="Unknown backbone 'stitched-vit-b16'"):
        project.keepsight("use", "--seed", 1)
    project.keepsight("use", "--backbone", "clip-vit-b32")
    assert project.params.backbone == "clip-vit-b32"


def test_every_move_leads_to_a_present_module():
    targets = set(moves.MOVED.values())
    for heirs in moves.DISSOLVED.values():
        targets.update(heirs)
    assert {f"keepsight.{target}" for target in targets} - installed.modules().keys() == set()


@pytest.mark.parametrize("release", ["0.3.0"])
def test_refresh_carries_an_edit_of_the_library_to_the_files_new_place(old):
    old.edit("src/keepsight/methods/heads.py", "falls back to the frozen model", "falls back, as we edited")
    old.edit("src/keepsight/scenarios/traits.py", "What each scenario takes", "Ours")
    report, has_conflicts = refresh(old.layout)
    assert has_conflicts
    assert "Merged with your edits: src/keepsight/methods/parts/heads.py" in report
    assert "then remove them: src/keepsight/scenarios/traits.py (now in keepsight.scenarios." in report
    library = old.root / "src/keepsight"
    assert "as we edited" in (library / "methods/parts/heads.py").read_text()
    assert (library / "methods/heads.py").read_bytes() == (installed.PACKAGE / "methods/heads.py").read_bytes()
    assert not (library / "serving").exists()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.3.0"])
def test_a_refreshed_copy_of_the_library_runs_with_its_edit(old):
    old.edit("src/keepsight/methods/heads.py", "falls back to the frozen model", "falls back, as we edited")
    refresh(old.layout)
    assert "as we edited" in keepsight.run(old.root, until="metrics").summary["notes"][0]
