"""Grouping runs, ranking them, and writing the table."""

import copy
import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import tiny
from keepsight.artifacts.details import Details
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.storage import write_json
from keepsight.errors import KeepsightError
from keepsight.metrics import bootstrap
from keepsight.params import chain
from keepsight.report import markup
from keepsight.report.comparing import appendix, archive, charts, formats, paper, scores, sheet_files, sheet_formats
from keepsight.report.comparing.grouping import Run, Variant
from keepsight.report.comparing.ranking import rank
from keepsight.report.comparing.sheet import arrange
from keepsight.report.comparing.significance import compare, holm
from workspace import REPOSITORY


def finish(workspace):
    summary = workspace.plan().train().summarise()
    return Run(workspace.layout.root.name, summary, Details.load(workspace.layout.results), bindings=[])


@pytest.fixture(scope="module")
def real(encoded, tmp_path_factory):
    return finish(encoded.copy(tmp_path_factory.mktemp("compared") / "w", method="gda"))


@pytest.fixture
def run(real):
    def changed(last=50.0, record=None, **stamp):
        protocol = replace(real.stamp.protocol, **record or {})
        details = replace(real.details, stamp=replace(copy.deepcopy(real.stamp), protocol=protocol, **stamp))
        return Run("run", real.summary | {"last_accuracy": last}, details, bindings=[])

    return changed


def test_seeds_are_grouped_and_a_run_in_two_revisions_counts_once(run):
    (table,) = rank([run(40), run(40), run(44, seed=1), run(48, seed=2), run(60, method="b")], None)
    best, second = table.lines
    assert (best.label, best.scores["last_accuracy"], best.differences) == ("b", (60, None), {})
    assert (len(second.runs), second.scores["last_accuracy"]) == (3, (44, 4))
    assert second.differences["last_accuracy"].value == -16
    assert rank([run(40), run(60, method="b")], "gda")[0].lines[0].differences["last_accuracy"].value == 20


def test_every_class_order_counts_the_same(run, real):
    other = real.stamp.tasks[::-1]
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
        ({"tasks": [["b"], ["a"]]}, "learned classes"),
        ({"tasks": [list(tiny.CLASSES[:4]), [tiny.CLASSES[4]], [tiny.CLASSES[5]]]}, "sizes of the tasks"),
        ({"record": {"prompts": "a {}."}}, "common prompt (a {}. against none)"),
        ({"record": {"shots_seed": 1}}, "draws of the training images (1 against 1, with 0 in common)"),
        ({"far": {"templates": ["{}!"], "scored_digest": "other"}}, "prompts of far"),
        ({"animals": {"train_digest": "other"}}, "data of animals"),
    ],
)
def test_unlike_runs_are_not_ranked_together(run, change, words):
    odd = run(method="b", **{key: value for key, value in change.items() if key not in ("far", "animals")})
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
    assert rank([run(), old], None)[0].lines[1].differences["last_accuracy"] == (-10, None, None)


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


def test_macros_and_settings_of_one_name_tell_variants_apart(run, real):
    config = re.sub(r"Gda.shrinkage = .*", "Gda.shrinkage = %S", real.stamp.config)
    (table,) = rank([run(44, config=f"S = 1000.0\n{config}"), run(77, config=f"S = 0.0001\n{config}")], None)
    means = {line.label: line.scores["last_accuracy"].mean for line in table.lines}
    assert means == {"gda; shrinkage = 0.0001": 77, "gda; shrinkage = 1000.0": 44}
    runs = [run(config=f"S = 1\nA.lr = {lr}\nB.lr = 3\nB.text = '%S {lr}'\n") for lr in (1, 2)]
    assert [line.label for line in rank(runs, None)[0].lines] == [f"gda; A.lr = {n}; text = '%S {n}'" for n in (1, 2)]


def test_runs_of_different_code_are_not_seeds(run):
    def of(code, *arguments, **stamp):
        return replace(run(*arguments, **stamp), pipeline={"train": "t", "evaluate": code} if code else {})

    def means(*runs):
        (table,) = rank(runs, None)
        assert len({line.label for line in table.lines}) == len(table.lines)
        return [line.scores["last_accuracy"].mean for line in table.lines]

    assert means(of("old", 40), of("new", 50, seed=1)) == [50, 40]
    assert "code of these stages: evaluate." in formats.terminal(rank([of("a"), of("b", method="b")], None), [])
    assert means(of("", 40), of("", 50)) == [50, 40]  # copies of results/, where only the seed shows it
    assert means(of("old", 40), of("", 50, seed=1)) == [45]
    assert means(of("old", 40), of("new", 40), of("new", 50, seed=1)) == [45]  # the edit changed no result


def test_the_plot_replaces_only_an_earlier_plot(run, tmp_path):
    theirs = {"birds.png": tiny.encoded(tiny.picture("bird", 0)), "birds-plot.png": b"not even a picture"}
    tiny.write(tmp_path, theirs)
    for _ in range(2):
        assert formats.write(tmp_path / "birds.csv", rank([run()], None), [])[1].name == "birds-plot-2.png"
    assert theirs.items() <= tiny.contents(tmp_path).items()


@pytest.fixture
def seeds(run, real):
    """A run for each score. Its resamples have the deviation `noise`, and it was scored on `images`."""

    def made(method, values, noise=0.0, images=1000, dataset="animals", draws_shots=False, **stamp):
        draws = noise * np.random.RandomState(0).standard_normal(1000)
        datasets = {dataset if name == "animals" else name: one for name, one in real.stamp.datasets.items()}
        runs = []
        for seed, score in enumerate(values):
            drawn = {"shots": 4, "record": {"shots_seed": seed}} if draws_shots else {}
            runs.append(run(score, method=method, seed=seed, datasets=datasets, **drawn, **stamp))
        own = real.details.own | {"test_images": images}
        return [
            replace(one, details=replace(one.details, own=own, resampled={"score": (score + draws).tolist()}))
            for one, score in zip(runs, values, strict=True)
        ]

    return made


@pytest.mark.parametrize(
    ("values", "options", "is_marked"),
    [
        ([53, 63, 73], {}, True),  # the seeds differ widely, but it leads in each by the same
        ([53, 63, 73], {"noise": 2.0}, False),
        ([53, 63, 73], {"images": 50}, False),
        ([70, 55, 73], {}, False),
        ([80], {}, False),  # against three seeds that spread widely
        ([99, 99], {}, True),
    ],
)
def test_the_best_is_marked_only_if_images_and_seeds_support_it(seeds, values, options, is_marked):
    images = options.get("images", 1000)
    rivals = [*seeds("b", [50, 60, 70], images=images), *seeds("c", [1, 2, 3], images=images)]
    table = arrange([*seeds("a", values, **options), *rivals])
    assert table.columns[0].best == ({"last_accuracy": "a"} if is_marked else {})
    assert ("**" in sheet_formats.markdown(table)) == (r"\textbf" in sheet_formats.latex(table)) == is_marked


def variants(**runs):
    return {name: Variant(name, found) for name, found in runs.items()}


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_the_tests_over_runs_are_scipys(seeds):
    ours, theirs = [61, 66, 64, 70], [60, 61, 63, 62]
    a, b = (seeds("a", values, images=10**9, draws_shots=True) for values in (ours, theirs))
    for others, expected in [
        (b[::-1], stats.ttest_rel(ours, theirs)),  # paired by their draws, in whatever order they come
        (b[:3], stats.ttest_ind(ours, theirs[:3], equal_var=False)),
        (b[:1], stats.ttest_1samp(ours, theirs[0])),
    ]:
        (test,) = compare(variants(a=a, b=others), "last_accuracy")
        assert test.over_runs == test.p_value == test.corrected == pytest.approx(expected.pvalue)


def test_seeds_that_share_a_draw_are_not_further_evidence(seeds):
    def with_two_seeds(runs):
        again = [replace(one, details=replace(one.details, stamp=replace(one.stamp, seed=9))) for one in runs]
        return [*runs, *again]

    a, b = (seeds("a", values, draws_shots=True) for values in ([61, 66, 64], [60, 61, 63]))
    (test,) = compare(variants(a=with_two_seeds(a), b=with_two_seeds(b)), "last_accuracy")
    assert test.over_runs == pytest.approx(stats.ttest_rel([61, 66, 64], [60, 61, 63]).pvalue)


def test_the_test_over_images_is_scipys_for_many_images(run):
    random, runs = np.random.RandomState(0), {}
    right = {name: 100.0 * (random.rand(4000) < share) for name, share in (("a", 0.71), ("b", 0.70))}
    for name, answers in right.items():
        one, resampled = run(answers.mean()), {"score": bootstrap.resampled_sum({"downstream": answers}).tolist()}
        runs[name] = [replace(one, details=replace(one.details, own={"test_images": 4000}, resampled=resampled))]
    (test,) = compare(variants(**runs), "last_accuracy")
    assert test.over_runs is None
    assert stats.norm.isf(test.over_images / 2) == pytest.approx(abs(stats.ttest_rel(*right.values())[0]), rel=0.05)


def test_p_values_are_corrected_for_all_pairs_unless_a_row_is_named_beforehand(seeds):
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    values = {"a": [70, 72, 71], "b": [60, 65, 63], "c": [61, 65, 61], "d": [62, 63, 65]}
    runs = [one for name, found in values.items() for one in seeds(name, found, images=10**9)]
    lowest = min(stats.ttest_rel(values["a"], values[other]).pvalue for other in "bcd")
    for against, count in ((None, 6), ("a", 3)):
        table = arrange(runs, against=against)
        tests = rows_of(sheet_files.tests(table))
        assert len(tests) == count
        assert min(float(test["p_corrected"]) for test in tests) == pytest.approx(count * lowest)
        assert f"(p = {count * lowest:.3f})" in sheet_formats.markdown(table)
        assert table.columns[0].best == ({"last_accuracy": "a"} if against else {})


def test_any_number_is_a_column_and_a_low_error_is_the_best(seeds, project, tmp_path):
    runs = []
    for name, errors in {"a": [9.0, 9.2, 9.1], "b": [2.0, 2.3, 2.1]}.items():
        for one, error in zip(seeds(name, [50, 50, 50]), errors, strict=True):
            runs.append(replace(one, summary=one.summary | {"calibration_error": error, "mine": {"inner": 1}}))
    tiny.write(project.root, {"kept/runs.json.xz": archive.content(runs)})
    printed = project.keepsight("compare", "kept", "--score", "calibration_error", "--score", "mine.inner")
    assert re.search(r"ECE +mine.inner.*\n.*\nb +3 +2.1 ± 0.2 +1.0\s+a +3 +9.1 ± 0.1 +1.0 +\+7.0, p < 0.001", printed)
    assert arrange(runs, ["calibration_error"]).columns[0].best == {"calibration_error": "b"}
    with pytest.raises(KeepsightError, match="Did you mean 'calibration_error'"):
        project.keepsight("compare", "kept", "--score", "calibraton_error")


def test_draws_are_pooled_and_no_spread_is_shown_that_says_nothing(seeds):
    def shown(runs):
        table = sheet_formats.main_table(arrange(runs))
        return [entries[0].text() for entries in table.sections[""].values()], table.caption

    entries, caption = shown([*seeds("a", [70, 75, 80], draws_shots=True), *seeds("b", [9, 9, 9], draws_shots=True)])
    assert entries == ["75.0 ± 5.0", "9.0"]
    assert "3 runs, which differ in the draw of the training images." in caption
    entries, caption = shown(seeds("a", [70, 71], shots=4, record={"shots_seed": 0, "seed_matters": True}))
    assert entries == ["70.5"]
    assert "differ in the seed of training, and share one draw of the training images." in caption
    assert shown(seeds("a", [70, 70.02]))[0] == ["70.0 ± 0.01"]


def test_sample_seeds_are_pooled_only_if_they_leave_the_test_images_alone(run):
    def tables(**stamp):
        return len(rank([run(sample_seed=n, shots=4, record={"shots_seed": n}, **stamp) for n in (1, 2)], None))

    assert (tables(), tables(test_shots=2), tables(upstream_budget=5)) == (1, 2, 2)


def test_the_caption_and_the_appendix_give_every_rows_settings(run, real):
    runs = [
        run(method="a", record={"tuning": "paper"}),
        run(method="b", record={"tuning": "few-shot", "prompt_template": "my {}"}),
        replace(run(method="c", record={"tuning": "paper"}), bindings=["x = 1", "y = 2"], searched=["y"]),
    ]
    table = arrange(runs)
    tunings = (
        "Tuning: for a, the authors' settings; for b, the tuning few-shot, but with the prompt 'my {}'; "
        "for c, the authors' settings, but with x = 1 and y chosen on validation images."
    )
    assert tunings in sheet_formats.main_table(table).caption
    assert tunings in formats.terminal(rank(runs, None), [])
    sections = appendix.sections(table)
    assert sections["Method b"] == {"method": "b", "tuning": "few-shot", **real.stamp.settings}
    assert (sections["Protocol"]["classes"], sections["Protocol"]["scored_on"]) == ("6", "test")
    assert r"prompt\_template & None \\" in appendix.latex(sections)


def test_base_to_novel_has_its_papers_columns(encoded, tmp_path):
    found = finish(encoded.copy(tmp_path / "w", method="prototype", classes="half", tasks=chain(1)))
    table = arrange([found])
    values = " & ".join(f"{found.summary[key]:.1f}" for key in ("last_accuracy", "novel_accuracy", "harmonic_mean"))
    assert re.search(rf"Method & Base & Novel & HM .*\n.*\nprototype & {values} &", sheet_formats.latex(table))
    assert table.columns[0].main == rank([found], None)[0].main == "harmonic_mean"
    scores.require_known(found.numbers)


def test_a_sequence_of_datasets_has_its_papers_table(encoded, tmp_path):
    sequence = {"appended": ["near", "far"], "upstream": [], "prompts": "a {}."}
    found = finish(encoded.copy(tmp_path / "w", method="prototype", **sequence))
    for preset, name, matrix in (("x-tail", "xtail", "xtail_matrix"), ("mtil-order-1", "mtil", "domain_matrix")):
        table = arrange([replace(found, preset=preset)])
        assert table.columns[0].scores == [f"{name}_transfer", f"{name}_avg", f"{name}_last"]
        assert table.columns[0].main == f"{name}_last"
        _, by_dataset = sheet_formats.tables(table)
        assert by_dataset.header == ["Method", "animals", "near", "far", "Mean"]
        after = np.array(found.details.own[matrix])
        expected = [[after[0, 1], after[:2, 2].mean()], after.mean(0), after[2]]
        for rows, values in zip(by_dataset.sections.values(), expected, strict=True):
            shown = [entry.value for entry in rows["prototype"] if entry.value != "n/a"]
            assert shown == [f"{value:.1f}" for value in (*values, np.mean(values))]
    other = replace(found.stamp, seed=1, datasets=dict(reversed(found.stamp.datasets.items())))
    assert len(rank([found, replace(found, details=replace(found.details, stamp=other))], None)) == 2
    scores.require_known(found.numbers)


@pytest.mark.parametrize("scenario", ["tags", "captions"])
def test_a_run_of_another_scenario_has_its_main_score_and_known_keys(scenario, scenes, captioned, tmp_path):
    source = scenes if scenario == "tags" else captioned["smolvlm"]
    found = finish(source.copy(tmp_path / "w", method="zero-shot"))
    assert found.curve[-1] == pytest.approx(found.summary[scores.main_score(found.summary)])
    scores.require_known(found.numbers)


def test_every_number_of_a_summary_may_be_named_before_a_study_runs(real):
    stored = [one for file in REPOSITORY.glob("studies/runs/*.xz") for one in archive.read(file)]
    keys = {key for one in (real, *stored) for key in one.numbers}
    assert {"cider_fwt", "cf1", "frozen_calibration_error"} <= keys
    scores.require_known([*keys, "untempered_cf1", "transfer.voc.frozen_map", "unshared_map"])


def test_a_papers_table_has_a_column_for_each_dataset_and_pools_no_unlike_runs(seeds, real):
    tuned = real.stamp.config.replace("0.5", "2.0")
    table = arrange(
        [
            *seeds("b", [1, 3], dataset="zoo"),
            *seeds("a", [5, 7], dataset="zoo"),
            *seeds("a", [9, 11], config=tuned),
            *seeds("b", [20]),
            *seeds("a", [30, 32], precision="bfloat16"),
        ]
    )
    printed = sheet_formats.main_table(table)
    assert printed.header[:4] == ["Method", "zoo", "animals (1)", "animals (2)"]
    assert {row: [one.text() for one in found[:3]] for row, found in printed.sections[""].items()} == {
        "b": ["2.0 ± 1.4", "20.0", "n/a"],
        "a": ["6.0 ± 1.4", "10.0 ± 1.4", "31.0 ± 1.4"],
    }
    assert {
        "animals (2) is not pooled with animals (1). It differs in: precision (bfloat16 against float32).",
        "The settings of a differ between columns: shrinkage.",
        "b has 1 run(s) on animals (1).",
    } <= set(table.notes)


def test_a_variant_keeps_its_row_in_a_column_that_has_no_other(seeds, real):
    tuned = real.stamp.config.replace("0.5", "2.0")
    table = arrange([*seeds("a", [1]), *seeds("a", [2], config=tuned), *seeds("a", [3], config=tuned, dataset="zoo")])
    assert [list(column.cells) for column in table.columns] == [table.rows, ["a; shrinkage = 2.0"]]


def test_a_papers_folder_is_made_again_from_its_archive_and_spares_the_users_files(seeds, project):
    name = '<b>猫 & 50%_"é"--'
    runs = [one for shots in (4, 2) for method in (name, "=b") for one in seeds(method, [shots, 9], shots=shots)]
    table, folder = arrange(runs), tiny.write(project.root / "paper", {"main.tex": "mine"})
    drawn = charts.draw(table)
    assert list(drawn) == ["by-task", "by-shots", "against-scr"]
    assert drawn["by-shots"].axes[0].lines[0].get_xydata().tolist() == [[2, 5.5], [4, 6.5]]
    assert drawn["by-task"].axes[0].lines[0].get_ydata().tolist() == pytest.approx(runs[0].details.own["accuracy"])

    tiny.write(project.root, {"kept/runs.json.xz": archive.content(runs), "paper/by-shots.pdf": "mine too"})
    with pytest.raises(KeepsightError, match=r"by-shots\.pdf, which Keepsight did not write"):
        project.keepsight("compare", "kept", "--paper", "paper")
    (folder / "by-shots.pdf").unlink()
    project.keepsight("compare", "kept", "--paper", "paper")
    files = tiny.contents(folder)
    assert (files["table.md"].decode(), files["by-shots.pdf"][:4]) == (sheet_formats.markdown(table), b"%PDF")
    assert b"<b>\xe7" not in files["index.html"]
    assert "\n'=b," in files["table.csv"].decode()
    escaped = r"\ifdefined\Umathcode 猫\else{[U+732B]}\fi{} \& 50\%\_\texttt{\char34}é\texttt{\char34}-{}- &"
    assert escaped in files["table.tex"].decode()

    paper.write(folder, arrange(runs[:1]), runs[:1])
    assert files.keys() - tiny.contents(folder).keys() == {"by-shots.pdf", "by-shots.svg"}
    (folder / "table.tex").write_text("edited")
    with pytest.raises(KeepsightError, match=r"table\.tex"):
        paper.require_free(folder)
