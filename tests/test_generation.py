"""The generation scenario: its models against transformers, its metrics, and what every method in it must do."""

import random
import shlex
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

import tiny
from keepsight.artifacts import embeddings
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.images import Blob
from keepsight.artifacts.texts import load_responses
from keepsight.backbones.generative.responding import Item, frozen_embeddings
from keepsight.data.readers.listing import Spool
from keepsight.data.tasks import order_classes
from keepsight.errors import KeepsightError
from keepsight.methods.area.descriptions import read_descriptions
from keepsight.methods.generation.tuning import AdapterTuning
from keepsight.metrics import accuracy, captions, vqa
from keepsight.scenarios.generation.scoring import read_tokenizer
from workspace import methods_of


@pytest.mark.parametrize(("matches", "expected"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (10, 1)])
def test_vqa_accuracy_with_ten_answers(matches, expected):
    assert vqa.accuracy("Two dogs.", ["2 dogs"] * matches + ["cat"] * (10 - matches)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The  Dog!\n", "dog"),
        ("none", "0"),
        ("an apple, ten pears", "apple 10 pears"),
        ("t-shirt", "t shirt"),
        ("red/white - blue-ish", "red white blueish"),
        ("1,000", "1000"),
        ("2.5 ft.", "2.5 ft"),
        ("dont know", "don't know"),
        ("couldnt've", "couldn't've"),
        ("10:30", "10:30"),
        ("well its were", "well its were"),
    ],
)
def test_vqa_answers_are_normalised_by_the_official_rule(answer, expected):
    assert vqa.normalised(answer) == expected


def test_with_few_answers_any_match_is_right():
    assert [vqa.accuracy(answer, ["yes", "no"]) for answer in ("Yes", "maybe")] == [1, 0]


def test_caption_metrics_on_worked_examples():
    references = [["a dog runs on grass"], ["two red cars stand still"], ["one tall man walks home"]]
    assert captions.cider(references, references) == pytest.approx([1000] * 3)
    assert captions.cider(references, [["x"], [""], ["a dog"]]) == pytest.approx([0] * 3)
    # Four of five words, three of four pairs, two of three triples and one of two quadruples.
    assert captions.bleu4(references[:1], [["a dog runs on sand"]]) == pytest.approx(100 * (1 / 5) ** 0.25)


SENTENCES = [["A man's T-shirt isn't red, it's \"blue\"!", "Two dogs ; 3.5 m away..."], ["Café au lait .", ""]]


def test_the_simple_tokenizer():
    expected = [["a man 's t-shirt is n't red it 's blue", "two dogs 3.5 m away"], ["café au lait", ""]]
    assert captions.tokenized(SENTENCES, "simple") == expected


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_the_ptb_tokenizer_agrees():
    texts = [*SENTENCES, ["Un café, déjà!", ""]]
    with mock.patch("tempfile._mkstemp_inner", side_effect=PermissionError):  # as in a read-only installation
        assert captions.tokenized(texts, "ptb") == captions.tokenized(texts, "simple")


@pytest.mark.parametrize(
    ("script", "reason"), [("echo No runtime >&2; exit 1", "No runtime"), ("exit 0", "0 lines for 1"), (None, "java")]
)
def test_a_java_that_does_not_work_is_named_by_the_early_check(tmp_path, monkeypatch, script, reason):
    tiny.write(tmp_path, {"scoring.yaml": "tokenizer: ptb"})
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(KeepsightError, match=f"needs Java, which does not work here .*{reason}"):
        read_tokenizer(tmp_path)


def test_transfer_over_a_full_matrix():
    matrix, frozen = [[50, 24, 31], [47, 60, 36], [44, 58, 70]], [10, 20, 30]
    assert (accuracy.backward_transfer(matrix), accuracy.forward_transfer(matrix, frozen)) == (-4, 5)


def test_the_python_order_shuffles_the_sorted_names():
    names, expected = list("dbeac"), list("abcde")
    random.Random(42).shuffle(expected)
    assert [names[label] for label in order_classes(names, "python", 42)] == expected


def own_inputs(captioner, pixels, prompt, text=""):
    """What the model's own processor would give it."""
    before, after = captioner.parts.frame(prompt)
    image = "<image>" * captioner.parts.alignment.query_shape[0]
    ids = captioner.tokenizer(before + image + after + text, return_tensors="pt").input_ids
    tiles = captioner.normalised(pixels)[:, None] if before else captioner.normalised(pixels)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": tiles}


@pytest.mark.parametrize("family", ["blip2", "smolvlm"])
@torch.no_grad()
def test_batches_give_what_transformers_gives_for_each_image_alone(captioned, family):
    workspace = captioned[family]
    captioner = workspace.backbone()
    pixels = captioner.pixels([item.image for item in workspace.items()[::8]][:2])
    images, questions, texts = (
        captioner.align(captioner.encode_pixels(pixels)),
        ["what is it", "what"],
        ["a cat", "bee"],
    )
    prompts = [captioner.decoding.prompt(question) for question in questions]
    logits, targets = captioner.next_token_logits(images, prompts, texts)
    assert captioner.tokenizer.decode(targets) == "".join(f" {text}{captioner.parts.ending}" for text in texts)

    expected, written = [], []
    for one, prompt, text in zip(pixels.split(1), prompts, texts, strict=True):
        count = len(captioner.tokenizer(f" {text}").input_ids) + 1
        expected.append(captioner.model(**own_inputs(captioner, one, prompt, f" {text}")).logits[0, -count:])
        ends = [int(targets[-1]), captioner.tokenizer.eos_token_id]
        options = {
            "min_new_tokens": 4,
            "max_new_tokens": 4,
            "num_beams": captioner.decoding.beams,
            "eos_token_id": ends,
        }
        tokens = captioner.model.generate(**own_inputs(captioner, one, prompt), **options)[0, -4:]
        written.append(" ".join(captioner.tokenizer.decode(tokens, skip_special_tokens=True).split()))
    torch.testing.assert_close(logits, torch.cat(expected), rtol=1e-4, atol=1e-4)
    assert captioner.generate(images, prompts, [4, 4]) == written


@torch.no_grad()
def test_a_users_text_cannot_end_the_turn(captioned):
    captioner = captioned["smolvlm"].backbone()
    images = torch.zeros(1, 4, 32)
    losses = [
        cross_entropy(*captioner.next_token_logits(images, [f"what{extra}"], [f"a{extra} cat"]))
        for extra in ("", "<end_of_utterance>")
    ]
    assert losses[0] == losses[1]


def test_stored_embeddings_are_those_of_the_image(captioned, tmp_path, monkeypatch):
    workspace = captioned["blip2"]
    captioner, items = workspace.backbone(), workspace.items()
    computed = frozen_embeddings(captioner, [Item(item.image, None) for item in items])
    torch.testing.assert_close(frozen_embeddings(captioner, items), computed, rtol=2e-3, atol=2e-3)

    monkeypatch.setattr(embeddings, "IMAGES_PER_FILE", 4)
    embeddings.write(tmp_path, computed.numpy())
    assert np.array_equal([embeddings.read(blob, -1, 32) for blob in embeddings.blobs(tmp_path)], computed)
    (tmp_path / "embeddings-000001.safetensors").write_bytes(b"")
    with pytest.raises(KeepsightError, match="cut short"):
        embeddings.blobs(tmp_path)


@pytest.fixture(
    scope="module",
    params=[(name, family) for name in methods_of("generation") for family in ("blip2", "smolvlm")],
    ids="-".join,
)
def finished(request, captioned, tmp_path_factory):
    name, family = request.param
    bindings = ["epochs = 2", "lr = 1e-2", "feed_forward_rank = 4"]
    bindings = {"zero-shot": [], "coda-prompt": ["epochs = 2", "lr = 1e-1"]}.get(name, bindings)
    workspace = captioned[family].copy(tmp_path_factory.mktemp("generation") / "w", method=name, bindings=bindings)
    workspace.summary = workspace.plan().train().summarise(with_report=name == "eca")
    return workspace


def test_the_summary_follows_from_the_matrix(finished):
    summary, details = finished.summary, finished.details()
    main = details["main"]
    frozen, *matrix = details["matrices"][main]
    assert np.shape(matrix) == (3, 3)
    assert summary[main] == pytest.approx(np.mean(matrix[-1]))
    assert summary["bwt"] == pytest.approx((matrix[2][0] - matrix[0][0] + matrix[2][1] - matrix[1][1]) / 2)
    assert summary["fwt"] == pytest.approx((matrix[0][1] - frozen[1] + matrix[1][2] - frozen[2]) / 2)
    assert [summary[key] is None for key in ("cider", "bleu4", "vqa_accuracy")] == [main != "cider"] * 2 + [
        main == "cider"
    ]
    assert summary["scr"] is None
    assert (main == "cider") == any("simple tokenizer" in note for note in summary["notes"])


def test_only_training_changes_the_texts_and_no_image_is_encoded_again(finished):
    frozen, last = load_responses(finished.layout.zero_shot("animals")), load_responses(finished.layout.evaluation(3))
    assert (frozen == last) == (finished.params.method == "zero-shot")
    assert ("changed nothing" in str(finished.summary.get("warnings"))) == (frozen == last)
    cost = finished.details()["cost"]
    assert cost["training_image_passes"] == cost["evaluation_image_passes"] == 0


def test_a_task_reads_only_its_own_embeddings_and_gives_the_same_bytes(finished, tmp_path):
    workspace = finished.copy(tmp_path / "w")
    shutil.rmtree(workspace.layout.zero_shot("animals"))
    torch.manual_seed(123)
    with mock.patch.object(Blob, "read", autospec=True, side_effect=Blob.read) as read:
        workspace.train(2)
    first = 0 if finished.params.method == "joint" else 6
    assert {call.args[0] for call in read.call_args_list} <= set(
        embeddings.blobs(workspace.layout.features("animals"))[first:12]
    )
    assert tiny.contents(workspace.layout.checkpoint(2)) == tiny.contents(finished.layout.checkpoint(2))
    state = load_file(workspace.layout.checkpoint(2) / "state.safetensors")
    assert not any(tensor.shape[-3:] == (3, tiny.SIZE, tiny.SIZE) for tensor in state.values())


def test_its_export_gives_the_pipelines_texts(finished, tmp_path):
    model, files = finished.exported(tmp_path / "model")
    question = "what" if finished.summary["cider"] is None else ""
    written = load_responses(finished.layout.evaluation(3))["animals"]
    expected = [text for key, text in written.items() if key.endswith("/0")]
    assert [one["text"] for one in model.predict(files, question=question)] == expected


def test_the_captioner_describes_classes_for_area(project, captioner_sources):
    project.add("animals", ["ant", "bee"], train=4, test=1)
    project.keepsight("use", "--downstream", "animals", "--tasks", 1, "--shots", 2, "--precision", "float32")
    with mock.patch.object(Spool, "add", autospec=True, side_effect=Spool.add) as given:
        printed = project.keepsight("describe", "--captioner", f"transformers:{captioner_sources['smolvlm']}")
    training = {data for name, data in tiny.files(["ant", "bee"], train=4).items()}
    assert [call.args[1] in training for call in given.call_args_list] == [True] * 4
    assert [len(texts) for texts in read_descriptions(project.root / "gin/animals.json").values()] == [2, 2]
    project.keepsight(*shlex.split(printed.partition("Use it with: keepsight")[2]))
    assert (project.params.method, project.params.bindings) == ("area", ['descriptions = "gin/animals.json"'])


def test_question_answering_is_learned_end_to_end(captioned, tmp_path):
    # A random language model cannot learn to predict the question, which would then drown the answer.
    bindings = ["epochs = 25", "lr = 1e-2", "batch_size = 12", "input_in_loss = False", "draw_answers = False"]
    workspace = captioned["blip2"].copy(tmp_path / "w", bindings=bindings).plan().train()
    summary = workspace.summarise(with_report=True)
    assert np.diagonal(workspace.details()["matrices"]["vqa_accuracy"][1:]).mean() > summary["frozen_vqa_accuracy"] + 50
    page = (workspace.layout.results / "report.html").read_text()
    assert all(words in page for words in ("Before and after", "what is it", "Fisher Dynamic Expansion"))


def test_spice_is_scored_where_it_is_installed(captioned, tmp_path, monkeypatch):
    workspace = captioned["smolvlm"].copy(tmp_path / "w", method="zero-shot").plan().train()
    monkeypatch.setattr(captions, "has_spice", lambda: False)
    assert "SPICE is not installed" in " ".join(workspace.summarise()["notes"])
    monkeypatch.setattr(captions, "has_spice", lambda: True)
    scorer = mock.Mock(compute_score=lambda references, candidates: (len(references[0]) / 10 / len(candidates[0]), []))
    monkeypatch.setattr(captions.spice_module, "Spice", lambda: scorer)
    workspace.call("metrics")
    assert workspace.result("summary.json")["spice"] == pytest.approx(20)


def test_an_unknown_tokenizer_is_named_before_any_training(captioned, tmp_path):
    workspace = captioned["smolvlm"].copy(tmp_path / "w")
    (workspace.layout.pipeline / "scoring.yaml").write_text("tokenizer: PTB")
    with pytest.raises(KeepsightError, match="Did you mean 'ptb'"):
        workspace.plan()


def test_the_best_epoch_on_held_out_images_is_kept(captioned, tmp_path):
    """Their answers are replaced by one that training never teaches, so an early epoch is the best."""
    bindings = ["lr = 1e-2", "held_out_share = 0.34", "epochs = 8", "input_in_loss = False"]
    workspace = captioned["blip2"].copy(tmp_path / "w", method="finetune", bindings=bindings).plan()
    held = []

    def batches(_, items):
        held[:] = [replace(item, answers=("eel eel eel",)) for item in items]
        return [held]

    with mock.patch.object(AdapterTuning, "batches", batches):
        workspace.train(1)
    log, method = Checkpoint.load(workspace.layout.checkpoint(1)).training["log"], workspace.load(1)
    assert (len({item.image for item in held}), len(log["held_out_losses"])) == (2, 8)
    assert log["best_epoch"] < 8
    assert method.generation_loss(method.embeddings(held), held).item() == pytest.approx(min(log["held_out_losses"]))


@pytest.mark.parametrize("family", ["blip2", "smolvlm"])
def test_it_runs_in_bfloat16(captioned, tmp_path, family):
    workspace = captioned[family].copy(tmp_path / "w", precision="bfloat16", bindings=["epochs = 1"]).plan().train(1, 2)
    workspace.call("evaluate", only=2)
    assert (
        load_responses(workspace.layout.evaluation(2))["animals"].keys()
        == load_responses(workspace.layout.zero_shot("animals"))["animals"].keys()
    )


def test_no_kernels_are_taken_from_the_hub(captioned):
    assert captioned["smolvlm"].backbone().model.use_kernels is False
