"""Our own method: its mathematics, its bounded state, and its choice between learned and unseen names."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from torch.nn.functional import normalize, one_hot
from torch.utils.flop_counter import FlopCounterMode

import frozen_world
from frozen_world import LOGIT_SCALE, accuracy, each
from keepsight.data.sampling import fair_share
from keepsight.errors import KeepsightError
from keepsight.learning import configuration
from keepsight.learning.inputs import Classes, Images
from keepsight.learning.kernel import ROWS_AT_ONCE, Kernel, factorised, solution
from keepsight.learning.method import cosines
from keepsight.methods.keepsight import confidence, residual
from keepsight.methods.keepsight.held_out import held_out_errors, held_out_folds
from keepsight.methods.keepsight.memory import Memory, Rows
from keepsight.methods.keepsight.prior import trust_in
from keepsight.methods.parts.ridge import usual_scale
from keepsight.metrics.calibration import calibration_error
from keepsight.params import chain
from workspace import REPOSITORY

seeds = st.integers(0, 2**16)
World = partial(frozen_world.World, "keepsight")


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


@given(seeds)
def test_the_kernel_is_the_weighted_mean_of_one_gaussian_a_depth(seed):
    random = torch.Generator().manual_seed(seed)
    stored, x = (torch.randn(count, 7, generator=random) + 5 for count in (6, 3))
    parts = [
        weight * np.exp(-sharpness * cdist(x[:, part], stored[:, part]) ** 2 / np.mean(pdist(stored[:, part]) ** 2))
        for part, weight, sharpness in ((slice(3), 0.25, 0.5), (slice(3, 7), 0.75, 2.0))
    ]
    np.testing.assert_allclose(Kernel(stored, [3, 4], [(1, 0.5), (3, 2.0)])(x), sum(parts), atol=1e-5)


def test_levelling_shows_a_quiet_channel_and_separation_favours_the_depth_that_parts_the_classes():
    random, labels = torch.Generator().manual_seed(0), each(range(2), 100)
    rows = torch.randn(200, 8, generator=random) * torch.tensor([0.2, 1, 1, 1, 1, 1, 1, 1])
    rows[:, 0] += 0.8 * labels

    def contrast(**options):
        gram = Kernel(rows, [4, 4], [(1, 0.5), (1, 0.5)], **options).gram()
        return gram[:100, :100].mean() - gram[:100, 100:].mean()

    assert 2 * contrast() < contrast(levelling=1.0) < contrast(levelling=1.0, separation=3.0, labels=labels) / 1.2


def overlapping_world(seed, apart):
    world = World(seed, noise=0.35)
    world.inner_means *= apart
    return world


def test_a_class_with_few_images_is_not_drowned_by_large_ones():
    world, asked = overlapping_world(0, apart=0.2), each(range(4), 100)
    labels = torch.arange(4).repeat_interleave(torch.tensor([150, 3, 150, 3]))
    train, test = world.images(labels), world.images(asked)
    balanced, plain = (
        accuracy(world.taught(train, labels, bindings=[f"balancing = {one}"]).score(test, world.classes[:4]), asked)
        for one in (1.0, 0.0)
    )
    assert balanced > plain + 0.1


@pytest.mark.parametrize(
    ("sizes", "least_gain"),
    [([40, 40, 40, 40, 0, 0], 0.02), ([80, 8, 80, 8, 0, 0], 0), ([60, 0, 60, 0, 0, 0], -0.01), ([30] * 6, 0)],
    ids=["even", "unequal", "absent", "strangers"],
)
def test_unlabelled_images_help_and_an_awkward_inbox_does_no_harm(sizes, least_gain):
    labels, asked, gains = each(range(4), 1), each(range(4), 100), []
    for seed in range(8):
        world = overlapping_world(seed, apart=0.35)
        train, test = world.images(labels), world.images(asked)
        inbox, found = world.images(torch.arange(6).repeat_interleave(torch.tensor(sizes))), []
        texts = world.classes.frozen + 0.3 * torch.randn(world.classes.frozen.shape, generator=world.random)
        world.classes = replace(world.classes, frozen=normalize(texts))  # or the names alone would be the best model
        for unlabelled in (inbox, None):
            world.teach(method := world.new(), train, labels, end=4, unlabelled=unlabelled)
            found.append(accuracy(method.score(test, world.classes[:4]), asked))
        gains.append(found[0] - found[1])
    assert np.mean(gains) > least_gain


def test_the_inbox_is_bounded_and_its_order_does_not_matter():
    world, labels = World(noise=0.3), each(range(4), 2)
    train, inbox, test = world.images(labels), world.images(each(range(4), 20)), world.images(labels)
    scores = []
    for order in (torch.arange(80), torch.arange(80).flip(0)):
        method = world.new(["inbox_capacity = 30"])
        assert world.teach(method, train, labels, end=4, unlabelled=inbox[order])["unlabelled"] == 30
        scores.append(method.score(test, world.classes))
    close(*scores)


def test_the_scores_follow_the_documented_equations():
    world, labels = World(noise=0.3), each(range(4), 3)
    train, test = world.images(labels), world.images(labels)
    method = world.taught(train, labels, bindings=["fit_scale = False"])
    z = [LOGIT_SCALE * cosines(one.frozen, world.classes.frozen[:4]) for one in (train, test)]
    z = [one - one.mean(1, keepdim=True) for one in z]
    u = [trust_in(z[0], labels) * (2 / z[0].square().mean().sqrt()).sqrt() * one for one in z]
    p = [0.022 * one + 0.38 * (0.37 * one).softmax(1) for one in u]
    k = [method.kernel(torch.cat(method.depths(one), dim=1)) for one in (train, test)]
    scores = p[1] + k[1] @ torch.linalg.solve(k[0] + 0.02 * torch.eye(12), one_hot(labels) - p[0]) + 0.05 * u[1]
    torch.testing.assert_close(method.score(test, world.classes[:4]), 9 * 0.4**0.26 * scores, atol=0.02, rtol=0)


@given(seeds, st.lists(st.integers(1, 4), min_size=2, max_size=4).filter(lambda sizes: max(sizes) > 1))
def test_held_out_errors_are_those_of_fitting_again(seed, sizes):
    random = torch.Generator().manual_seed(seed)
    memory = Memory.of([Rows.of_images(torch.randn(size, 5, generator=random)) for size in sizes])
    gram = Kernel(memory.features, [5], [(1, 1)])(memory.features)
    targets, factor = torch.randn(len(gram), 2, generator=random).double(), factorised(gram, 0.1)
    folds, expected = held_out_folds(memory), []
    for fold in folds:
        assert len(set(memory.labels[fold].tolist())) == len(fold)
        rest = [row for row in range(len(gram)) if row not in fold]
        assert set(memory.labels[rest].tolist()) == set(range(len(sizes)))
        fit = torch.linalg.solve(gram[rest][:, rest].double() + 0.1 * torch.eye(len(rest)), targets[rest])
        expected.append(targets[fold] - gram[fold][:, rest].double() @ fit)
    close(held_out_errors(factor, solution(factor, targets), folds), torch.cat(expected).float())


def test_many_rows_take_about_half_of_the_kernels_products_and_a_third_of_the_held_out_ones():
    random, count, width = torch.Generator().manual_seed(0), 5 * ROWS_AT_ONCE + 7, 8
    rows = torch.randn(count, width, generator=random)
    kernel, folds = Kernel(rows, [width], [(1, 1)]), torch.randperm(count, generator=random)[:300].split(10)
    with FlopCounterMode(display=False) as counter:
        gram = kernel.gram()
    close(gram, kernel(rows))
    assert counter.get_total_flops() < 0.62 * 2 * count**2 * width

    factor, targets = factorised(gram, 0.1), torch.randn(count, 2, generator=random).double()
    inverse = torch.linalg.inv(gram.double() + 0.1 * torch.eye(count))
    expected = [torch.linalg.solve(inverse[fold][:, fold], inverse[fold] @ targets) for fold in folds]
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left[0] * left[1] * right[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        errors = held_out_errors(factor, solution(factor, targets), folds)
    torch.testing.assert_close(errors, torch.cat(expected).float(), atol=1e-3, rtol=0)
    assert 0.2 < counter.get_total_flops() / (count**2 * len(errors)) < 0.4


@pytest.mark.parametrize("true_scale", [5.0, 16.0])
def test_the_fitted_scale_makes_probabilities_truthful(true_scale):
    random = torch.Generator().manual_seed(0)
    scores = 0.2 * torch.randn(4000, 10, generator=random)
    labels = torch.multinomial((true_scale * scores).softmax(1), 1, generator=random)[:, 0]
    right = (scores.argmax(1) == labels).numpy()
    fitted, usual = (
        calibration_error((scale * scores).softmax(1).amax(1).numpy(), right)
        for scale in (confidence.fitted_scale(scores, labels, usual_scale(10)), usual_scale(10))
    )
    assert fitted < 3 < 10 < usual


def test_names_that_mislead_are_not_trusted():
    world, labels, asked = World(), each(range(4), 1), each(range(4), 20)
    train, test = (world.images(one, looks_like=(one + 1) % 4) for one in (labels, asked))
    wary, naive = (world.taught(train, labels, bindings=[f"fit_trust = {one}"]) for one in (True, False))
    assert wary.prior.trust < 0.05 < 0.5 < world.taught(world.images(labels), labels).prior.trust
    assert accuracy(wary.score(test, world.classes[:4]), asked) == 1
    assert wary.score(test, world.classes[:4]).softmax(1)[range(80), asked].mean() > 0.7
    assert naive.prior.trust == 1


def test_one_unusual_image_a_class_does_not_ruin_good_texts():
    world, labels, asked = World(noise=0.5), each(range(4), 1), each(range(4), 100)
    world.inner_means *= 0
    method = world.taught(world.images(labels), labels)
    world.noise = 0.25
    test = world.images(asked)
    frozen = accuracy(cosines(test.frozen, world.classes.frozen[:4]), asked)
    assert accuracy(method.score(test, world.classes[:4]), asked) >= frozen - 0.01


@pytest.mark.parametrize("version", ["keepsight", "keepsight-v1"])
def test_inner_features_tell_apart_what_the_output_cannot(version):
    world, labels = frozen_world.World(version), each(range(4), 20)
    train, test = (world.images(labels, looks_like=labels * 0) for _ in range(2))
    with_inner, without = (world.taught(train, labels, bindings=[f"inner_features = {one}"]) for one in (True, False))
    assert accuracy(with_inner.score(test, world.classes[:4]), labels) == 1
    assert accuracy(without.score(test, world.classes[:4]), labels) < 0.5


@given(seeds, st.sampled_from([(1, 3), (3, 1), (1, 1, 1, 1)]))
def test_below_the_capacity_the_split_into_tasks_does_not_matter(seed, sizes):
    world, labels = World(seed), each(range(4), 5)
    train, test = world.images(labels), world.images(each(range(6), 2))
    close(*(world.taught(train, labels, one).score(test, world.classes) for one in (sizes, (4,))))


def test_more_images_of_known_classes_give_the_model_of_all_at_once():
    world, labels = World(), each(range(4), 6)
    train, test = world.images(labels), world.images(each(range(6), 2))
    early = (labels < 3) & (torch.arange(24) % 6 < 2)
    method = world.taught(train[early.nonzero()[:, 0]], labels[early], sizes=(3,))
    world.teach(method, train[(~early).nonzero()[:, 0]], labels[~early], end=4)
    close(method.score(test, world.classes), world.taught(train, labels).score(test, world.classes))


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(1, 200))
def test_the_fair_share_is_the_largest_that_fits(sizes, capacity):
    share = fair_share(sizes, capacity)
    assert np.minimum(sizes, share).sum() <= max(capacity, len(sizes))
    assert share == max(sizes) or np.minimum(sizes, share + 1).sum() > capacity


@given(seeds, st.integers(1, 12))
def test_merging_keeps_a_classs_size_and_mean(seed, most):
    rows = Rows.of_images(torch.randn(30, 6, generator=torch.Generator().manual_seed(seed)))
    merged = rows.merged(20, [2, 4]).merged(most, [2, 4])
    assert len(merged) <= most
    assert merged.counts.sum() == 30
    close(merged.counts @ merged.features.float() / 30, rows.features.float().mean(0))
    assert Memory.of([merged]).unmerged[: most // 4].all()


def test_the_state_stops_growing_at_the_capacity_and_stays_accurate(monkeypatch):
    monkeypatch.setattr(residual, "_IMAGES_AT_ONCE", 64)
    world, asked, sizes = World(noise=0.2), each(range(4), 25), []
    for count in (10, 200):
        labels = each(range(4), count)
        method = world.taught(world.images(labels), labels, bindings=["capacity = 40"])
        sizes.append(sum(one.nbytes for one in method.state().values()))
        assert method.memory.counts.sum() == 4 * count
        assert accuracy(method.score(world.images(asked), world.classes[:4]), asked) == 1
    assert sizes[1] <= sizes[0]


def test_mixed_names_get_probabilities_and_unseen_ones_keep_their_images():
    world, labels, everything = World(), each(range(4), 10), each(range(6), 20)
    scores = world.taught(world.images(labels), labels).score(world.images(everything), world.classes)
    close(scores.exp().sum(1), torch.ones(120))
    assert accuracy(scores, everything) == 1


def test_the_gate_overrules_the_texts_both_ways():
    """The texts call a's images f, and e's images b. Both by a narrow margin."""
    world, labels, asked = World(noise=0.002), each(range(4), 20), each([0, 4], 20)
    texts = world.classes.frozen

    def images(of):
        made = world.images(of)
        return replace(
            made, frozen=made.frozen + 1.015 * ((of == 0)[:, None] * texts[5] + (of == 4)[:, None] * texts[1])
        )

    test = images(asked)
    assert accuracy(cosines(test.frozen, texts), asked) < 0.1
    assert accuracy(world.taught(images(labels), labels).score(test, world.classes), asked) > 0.75
    texts_alone = ["gate_score = 0.0", "gate_strangeness = 0.0", "gate_bias = 0.0"]
    assert accuracy(world.taught(images(labels), labels, bindings=texts_alone).score(test, world.classes), asked) < 0.1


def test_with_no_learned_name_it_is_the_frozen_model():
    world, labels = World(), each(range(4), 5)
    method, test = world.taught(world.images(labels), labels), world.images(labels)
    close(method.score(test, world.classes[4:]), LOGIT_SCALE * cosines(test.frozen, world.classes.frozen[4:]))


@pytest.mark.parametrize(("classes", "copies"), [(1, 1), (1, 3), (4, 1), (4, 3)])
def test_one_image_a_class_or_copies_of_it_are_enough(classes, copies):
    world, labels, everything = World(), each(range(classes), copies), each(range(6), 5)
    method = world.taught(world.images(torch.arange(classes))[labels], labels, sizes=(classes,))
    assert all(one.isfinite().all() for one in method.state().values())
    assert accuracy(method.score(world.images(everything), world.classes), everything) == 1


def test_the_order_and_letter_case_of_mixed_names_do_not_matter():
    world, labels = World(), each(range(4), 10)
    method, test = world.taught(world.images(labels), labels), world.images(each(range(6), 3))
    order = [5, 2, 0, 4, 3, 1]
    other = Classes(tuple("abcdef"[n].upper() for n in order), ((),) * 6, world.classes.frozen[order])
    close(method.score(test, other), method.score(test, world.classes)[:, order])


def test_it_learns_with_no_text_tower_and_no_inner_features():
    world, labels = World(), each(range(4), 5)
    train, test = (Images(range(20), normalize(world.images(labels).frozen)) for _ in range(2))
    world.classes, method = replace(world.classes, frozen=torch.empty(6, 0)), world.new()
    method.backbone.info.has_text = False
    world.teach(method, train, labels, end=4)
    assert accuracy(method.score(test, world.classes[:4]), labels) == 1


def test_it_takes_no_pass_through_a_tower_and_its_export_scores_mixed_names_alike(encoded, tmp_path):
    workspace = encoded.copy(tmp_path / "w", method="keepsight", tasks=chain(2), upstream=["far"])
    workspace.plan().train().summarise()
    spent = {name for name, count in workspace.details()["cost"].items() if count}
    assert spent == {"stored_bytes", "added_parameters", "frozen_image_passes"}
    model, files = workspace.exported(tmp_path / "model")
    names, scored = [*model.classes, "car", "jet", "ship"], workspace.evaluation(2).groups["open"]
    expected = [names[n] for n in scored.method[scored.ids.argsort()]]
    assert [one["label"] for one in model.predict(files, names)] == expected


@pytest.mark.parametrize("bindings", [["threshold = 0.2"], ["Keepsight.inner_features = False", "shrinkage = 1.0"]])
def test_a_binding_that_only_the_first_version_has_is_refused_with_its_name(bindings):
    with pytest.raises(KeepsightError, match="set the method to keepsight-v1"):
        configuration.resolve(REPOSITORY / "gin", "keepsight", bindings=bindings)


def test_a_setting_of_both_versions_binds_the_current_one():
    config = configuration.resolve(REPOSITORY / "gin", "keepsight", bindings=["inner_features = False"])
    assert "KeepsightResidual.inner_features = False" in config


def test_a_mistyped_setting_is_named_against_the_new_version():
    with pytest.raises(KeepsightError, match=r"KeepsightResidual.*capacity"):
        configuration.resolve(REPOSITORY / "gin", "keepsight", bindings=["capasity = 5"])
