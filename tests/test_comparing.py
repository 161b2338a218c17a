"""Grouping runs, ranking them, and writing the table."""

import copy
import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from keepsight.artifacts.details import Details
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.storage import write_json
from keepsight.errors import KeepsightError
from keepsight.metrics import bootstrap
from keepsight.report import markup
from keepsight.report.comparing import formats
from keepsight.report.comparing.grouping import Run
from keepsight.report.comparing.ranking import rank


def finish(workspace):
    summary = workspace.plan().train().summarise()
    return Run(workspace.layout.root.name, summary, Details.load(workspace.layout.results))


@pytest.fixture(scope="module")
def real(encoded, tmp_path_factory):
    return finish(encoded.copy(tmp_path_factory.mktemp("compared") / "w", method="gda"))


@pytest.fixture
def run(real):
    def changed(last=50.0, **stamp):
        details = replace(real.details, stamp=replace(copy.deepcopy(real.stamp), **stamp))
        return Run("run", real.summary | {"last_accuracy": last}, details)

    return changed


def test_seeds_are_grouped_and_a_run_in_two_revisions_counts_once(run):
    (table,) = rank([run(40), run(40), run(44, seed=1), run(48, seed=2), run(60, method="b")], None)
    best, second = table.lines
    assert (best.label, best.scores["last_accuracy"], best.differences) == ("b", (60, None), {})
    assert (len(second.runs), second.scores["last_accuracy"]) == (3, (44, 4))
    assert second.differences["last_accuracy"].value == -16
    assert rank([run(40), run(60, method="b")], "gda")[0].lines[0].differences["last_accuracy"].value == 20


def test_every_class_order_counts_the_same(run):
    other = [["b"], ["a"]]
    assert rank([run(40), run(40, seed=1), run(70, tasks=other)], None)[0].lines[0].scores["last_accuracy"].mean == 55


def test_settings_and_code_tell_variants_apart(run, real):
    config = real.stamp.config
    prompted = config + "Gda.prompt_template = \\\n    'a {}'\n"
    (table,) = rank([run(3), run(2, code={"x": "1"}), run(1, config=prompted)], None)
    labels = [re.sub("[0-9a-f]{7}", "X", line.label) for line in table.lines]
    assert labels == ["gda; code X", "gda; code X", "gda; prompt_template = 'a {}'"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weights": "other"}, "backbone weights"),
        ({"image_size": 64}, "image size (64 against 32)"),
        ({"shots": 4}, "training images a class (4 against all)"),
        ({"tasks": [["b"], ["a"]]}, "class orders (1 against 1, with 0 in common)"),
        ({"far": {"templates": ["{}!"], "scored_digest": "other"}}, "prompts of far"),
        ({"animals": {"train_digest": "other"}}, "data of animals"),
    ],
)
def test_unlike_runs_are_not_ranked_together(run, change, words):
    odd = run(method="b", **{key: value for key, value in change.items() if not isinstance(value, dict)})
    for name in change.keys() & odd.stamp.datasets.keys():
        odd.stamp.datasets[name] = replace(odd.stamp.datasets[name], **change[name])
    first, second = rank([run(), odd], None)
    assert (first.apart, second.apart) == ([], [words])


def test_differences_are_paired_also_across_class_orders(encoded, tmp_path):
    spaces = [
        encoded.copy(tmp_path / f"{name}-{seed}", method=name, order="shuffled", order_seed=seed)
        for name in ("zero-shot", "prototype")
        for seed in (1, 2)
    ]
    runs = [finish(space) for space in spaces]
    assert runs[0].details.resampled["score"] == runs[1].details.resampled["score"]
    (table,) = rank(runs, "zero-shot")
    last = Evaluation.load(spaces[2].layout.evaluation(3)).downstream
    expected = bootstrap.interval([100.0 * (last.method == last.labels) - 100.0 * (last.frozen == last.labels)])
    assert table.lines[0].differences["last_accuracy"].interval == pytest.approx(expected, abs=100 / 24 + 0.01)
    assert np.ptp(table.lines[0].differences["last_accuracy"].interval) > 0


def test_a_run_without_resamples_or_a_scenario_is_still_compared(run, tmp_path):
    old = run(40, method="b")
    old.details.save(tmp_path)
    stored = json.loads((tmp_path / "details.json").read_text())
    del stored["resampled"], stored["stamp"]["scenario"]
    old = replace(old, details=Details.parse(stored, "old"))
    assert rank([run(), old], None)[0].lines[1].differences["last_accuracy"] == (-10, None)


def test_a_users_text_stays_text_in_every_format(run, tmp_path):
    rankings = rank([run(method="=1+1"), run(40, method="<script>|$a_b$ \\x")], None)
    texts = {}
    for ending in ("md", "csv", "tex", "html"):
        formats.write(tmp_path / f"table.{ending}", rankings, [])
        texts[ending] = (tmp_path / f"table.{ending}").read_text()
    assert not [ending for ending in ("md", "tex", "html") if "<script" in texts[ending]]
    assert r"&lt;script&gt;\|\$a_b\$ \\x" in texts["md"]
    assert r"\textless{}script\textgreater{}\textbar{}\$a\_b\$ \textbackslash{}x" in texts["tex"]
    first, second = csv.DictReader(texts["csv"].splitlines())
    assert (first["method"], second["reference"], second["last_accuracy_difference"]) == ("'=1+1", "'=1+1", "-10.0")
    assert markup.markdown("_a_ *b* [c](d) lr_e2") == r"\_a\_ \*b\* \[c\](d) lr_e2"
    with pytest.raises(KeepsightError, match=r"Unknown file ending '\.xlsx'"):
        formats.writer_for(tmp_path / "table.xlsx")


def test_a_folder_of_results_is_a_run(real, project, tmp_path):
    write_json(tmp_path / "kept/summary.json", real.summary)
    real.details.save(tmp_path / "kept")
    assert re.search(rf"gda +1 +{real.summary['last_accuracy']:.1f}", project.keepsight("compare", tmp_path / "kept"))


def test_every_method_has_a_mark_of_its_own_in_the_plot(run):
    (axes,) = formats.plot(rank([run(number, method=f"m{number}") for number in range(20)], None)).axes
    marks = {(bar.lines[0].get_marker(), bar.lines[0].get_color()) for bar in axes.containers}
    assert len(marks) == len(axes.containers) == 21  # with the frozen model
