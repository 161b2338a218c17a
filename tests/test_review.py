"""`keepsight review`: its page in the Chromium on PATH, and the server behind it."""

import os
import shutil
from unittest import mock

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import tiny
from keepsight.commands import review
from keepsight.data.decisions import Decision, Decisions
from keepsight.errors import KeepsightError
from keepsight.features import encoder
from keepsight.inference import files
from keepsight.params import chain
from keepsight.service.settings import Settings
from servers import PATIENCE, eventually, running
from tag_shelves import batch, photo, table
from workspace import Workspace

MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = (MARKUP, "=1+1", 'dog, "small"')
ODD_FILES = ("<b>bold.png", "=cmd|' x'!A1.png", 'a,b"c%2F#?.png', "two\nlines.png", os.fsdecode(b"caf\xe9.png"))
NEW_CLASS = "</p><script>alert(2)</script> & fox"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

expect.set_options(timeout=PATIENCE * 100)


def finished(root, clip, dataset, **values):
    values |= {"method": "keepsight", "tuning": "paper", "tasks": chain(1), "preparation": "whole"}
    workspace = Workspace.create(root, clip, dataset, {}, **values)
    workspace.plan().train().summarise()
    return workspace


def picture(name, number):
    return tiny.encoded(tiny.picture(name, number))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, clip):
    """One photo of the second class is learned as the first."""
    dataset = tiny.files(CLASSES, train=8, test=1) | {f"train/{MARKUP}/wrong.png": picture("=1+1", 40)}
    return finished(tmp_path_factory.mktemp("review") / "project", clip, dataset).layout


@pytest.fixture(scope="module")
def tagger(tmp_path_factory, clip):
    """One photo of an ant has been given the tag bee too."""
    photos, tags = batch(["ant", "bee"], 48)
    tags[5] = {"ant", "bee"}
    dataset = table(photos, tags)
    rows = dataset["tags.csv"].splitlines()
    splits = ["split", *["train"] * 44, *["test"] * 4]
    dataset["tags.csv"] = "\n".join(f"{row},{split}" for row, split in zip(rows, splits, strict=True))
    return finished(
        tmp_path_factory.mktemp("tags") / "project", clip, dataset, scenario="multi_label", tagging="own"
    ).layout


@pytest.fixture
def inbox(tmp_path):
    """Seven new photos, a copy of one, a learned photo, a test photo, and a broken file."""
    new = {name: picture(CLASSES[number % 3], 50 + number) for number, name in enumerate(ODD_FILES)}
    new |= {
        "more/fox.png": picture("fox", 0),
        "more/yak.png": picture("yak", 0),
        "more/yak copy.png": picture("yak", 0),
    }
    others = {"learned.png": picture(MARKUP, 0), "tested.png": picture(MARKUP, 8), "<i>broken.jpg": b"no"}
    return tiny.write(tmp_path / "<u>inbox", new | others)


def reviewing(layout, inbox, port=0, **settings):
    return running(review.create(layout, inbox, inbox.parent / "decisions.csv", Settings(**settings)), port)


def saved(inbox):
    return Decisions(inbox.parent / "decisions.csv").read()


def scanned(client):
    return eventually(lambda: (state := client.get("/review/state").json())["scan"]["is_complete"] and state)


def cards(client, pile="new"):
    return client.get("/review/cards", params={"pile": pile, "count": 100}).json()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium on PATH, which .ci/run installs."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A test fails if the page raises an error, opens an alert, or asks for anything but its own files."""
    with browser.new_context() as context:
        opened, faults = context.new_page(), []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        opened.on("request", lambda asked: "/review" in asked.url or "favicon" in asked.url or faults.append(asked.url))
        yield opened
    assert faults == []


def open_page(page, client, query=""):
    page.goto(f"{client.base_url}/review{query}")
    settle(page)


def settle(page):
    expect(page.locator("#cards")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def assert_fits_a_phone(page, shot):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.screenshot(path=shot)


def test_keys_decide_and_undo_across_a_restart_and_hostile_names_stay_text(classifier, inbox, page, tmp_path):
    verdicts = page.locator("article .verdict")
    with reviewing(classifier, inbox) as client:
        port, _, waiting = client.base_url.port, scanned(client), cards(client)
        open_page(page, client)
        assert page.locator("article .name").all_text_contents() == [card["name"] for card in waiting]
        assert set(page.locator("article .label").all_text_contents()) == {MARKUP, "=1+1", 'dog, "small"'}
        expect(page.locator("#unreadable")).to_contain_text("<i>broken.jpg: not an image")
        assert page.locator("main b, main script, img[src=x], #notes i, header u").count() == 0
        press(page, "Enter", "2", "r")
        page.keyboard.type("SMALL")
        press(page, "Enter", "n")
        page.keyboard.type(NEW_CLASS)  # with an x, an n and an r, which are keys too
        press(page, "Enter", "x")
        expect(verdicts.nth(4)).to_have_text("✓ none of these")
        expect(verdicts.nth(3)).to_have_text(f"✓ {NEW_CLASS}")
        decided = [(decision.kind, decision.labels) for decision in saved(inbox)]
        assert decided == [
            ("class", (waiting[0]["choices"][0]["id"],)),
            ("class", (waiting[1]["choices"][1]["id"],)),
            ("class", ('dog, "small"',)),
            ("new class", (NEW_CLASS,)),
            ("none of these", ()),
        ]
        page.screenshot(path=tmp_path / "wide.png")

    press(page, "Enter")
    expect(page.locator("#error")).to_contain_text("The server does not answer")
    expect(verdicts.nth(5)).to_have_text("")

    never = mock.Mock(side_effect=AssertionError)
    with (
        mock.patch.object(encoder, "_each_image", never),
        mock.patch("keepsight.service.review.scanning.thumbnail", never),
        reviewing(classifier, inbox, port) as client,
    ):
        assert scanned(client)["counts"]["decided"] == 5
        assert cards(client) == waiting[5:]
        press(page, "u")
        expect(verdicts.nth(4)).to_have_text("")
        settle(page)
        press(page, "r")
        page.keyboard.type("& fox")
        press(page, "Enter")
        expect(verdicts.nth(4)).to_have_text(f"✓ {NEW_CLASS}")
        open_page(page, client)
        expect(page.locator("article")).to_have_count(2)
        expect(page.locator("#teach")).to_have_text("Teach 5 decisions")
        press(page, "Enter", "Enter")
        expect(page.get_by_text("No new photo is left to review.")).to_be_visible()
        named = {(inbox.parent / decision.image).relative_to(inbox).as_posix() for decision in saved(inbox)}
        assert named == {*ODD_FILES, "more/fox.png", "more/yak copy.png"}

        page.get_by_role("button", name="Suspect labels").click()
        expect(page.locator("article .name")).to_have_text([f"train/{MARKUP}/wrong.png"])
        settle(page)
        assert_fits_a_phone(page, tmp_path / "phone.png")
        press(page, "Enter")
        expect(page.locator("#empty")).to_be_visible()
        assert saved(inbox)[-1] == Decision(f"train/{MARKUP}/wrong.png", "class", ("=1+1",), "animals")

        page.locator("#teach").click()  # these stages ran without a project
        expect(page.locator("#teaching")).to_contain_text("Teaching failed.")
        expect(page.locator("#teaching")).to_contain_text("This is not a Keepsight project")


def test_tags_are_ticked_on_a_phone_behind_a_token(tagger, page, tmp_path):
    inbox = tiny.write(tmp_path / "inbox", {f"{number}.png": photo(["ant"], 100 + number) for number in range(2)})
    with reviewing(tagger, inbox, token="s3cret") as client:
        assert client.get("/review").status_code == client.get("/review/state").status_code == 401
        client.headers["Authorization"] = "Bearer s3cret"
        scanned(client)
        open_page(page, client, "?token=s3cret")
        assert "s3cret" not in page.url
        first = page.locator("article").first
        expect(first.locator("[aria-pressed=true] .label")).to_have_text(["ant"])
        expect(first.locator(".photo")).to_have_js_property("naturalWidth", 16)
        assert_fits_a_phone(page, tmp_path / "phone.png")
        first.get_by_role("button", name="bee").click()
        first.get_by_role("button", name="New").click()
        page.keyboard.type("wasp; big")
        press(page, "Enter", "1")
        assert saved(inbox) == []
        first.get_by_role("button", name="Accept").click()
        press(page, "x")
        expect(page.locator("#empty")).to_be_visible()
        assert [(decision.kind, decision.labels, decision.offered) for decision in saved(inbox)] == [
            ("tags", ("bee", "wasp; big"), ("ant", "bee")),
            ("tags", (), ("ant", "bee", "wasp; big")),
        ]
        (suspect,) = cards(client, "suspects")
        assert (suspect["name"], [tag["id"] for tag in suspect["suggested"]]) == ("5.png", ["ant"])


def test_a_card_has_the_models_answer_and_the_nearest_learned_photos(classifier, inbox):
    with reviewing(classifier, inbox) as client:
        state = scanned(client)
        assert (state["counts"], state["scan"]["total"]) == ({"new": 7, "suspects": 1, "decided": 0}, 11)
        waiting = {card["name"]: card for card in cards(client)}
        card, answer = waiting[ODD_FILES[1]], client.ask((inbox / ODD_FILES[1]).read_bytes(), top=3).json()
        assert [choice["id"] for choice in card["choices"]] == [entry["id"] for entry in answer["top"]]
        shares = [[entry["probability"] for entry in entries] for entries in (card["choices"], answer["top"])]
        np.testing.assert_allclose(*shares, atol=1e-4)
        assert [near["names"] for near in waiting[ODD_FILES[2]]["nearest"]] == [['dog, "small"']] * 3
        (suspect,) = cards(client, "suspects")
        assert [near["names"] for near in suspect["nearest"]] == [["=1+1"]] * 3
        for shown in (card, card["nearest"][0]):
            for large in (False, True):
                assert client.get(f"/review/photos/{shown['id']}", params={"large": large}).content[:2] == b"\xff\xd8"

        for words, kind in [(["=1+1 "], "class"), (["Barn  Owl"], "new class"), (["barn_owl"], "new class")]:
            client.post("/review/decide", json={"photo": card["id"], "labels": words})
            assert saved(inbox)[-1].kind == kind
        assert [decision.labels for decision in saved(inbox)] == [("Barn Owl",)]
        for words, cause in [([" "], "needs a name"), (["a", "b"], "needs one label")]:
            assert cause in client.post("/review/decide", json={"photo": card["id"], "labels": words}).json()["error"]


def test_a_request_reaches_nothing_outside_the_photos(classifier, inbox):
    (outside := inbox.parent / "secret.png").write_bytes(picture("secret", 0))
    digest = files.reduce(outside, files.CROP).digest.hex()
    # A table can name any file, as when it was begun for another folder.
    Decisions(inbox.parent / "decisions.csv").record(before := Decision("secret.png", "none of these"))
    with reviewing(classifier, inbox) as client:
        scanned(client)
        escaped = str(outside).replace("/", "%2F")
        for name in ("..%2Fsecret.png", "%2E%2E/secret.png", escaped, bytes(outside).hex(), digest):
            assert client.get(f"/review/photos/{name}").status_code == 404
            assert client.post("/review/decide", json={"photo": name, "labels": []}).status_code == 404
        for name in ("routes.py", "..%2Fapp.py"):
            assert client.get(f"/review/files/{name}").status_code == 404
        for action in ("decide", "undo", "teach"):
            assert client.post(f"/review/{action}", headers={"Origin": "https://evil.example"}).status_code == 403
        assert client.post("/review/undo").status_code == 400
        assert (cards(client, "decided"), saved(inbox)) == ([], [before])
        headers = client.get("/review").headers
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert headers["cross-origin-resource-policy"] == "same-origin"


def test_a_bad_folder_or_table_is_named_before_the_model_is_read(classifier, inbox, tmp_path):
    tiny.write(tmp_path, {"other.csv": "a,b\n1,2"})
    for folder, name, message in [
        (inbox / "learned.png", "a.csv", "is not a folder"),
        (inbox, "a.xlsx", "must end in .csv"),
        (inbox, "other.csv", "no table of decisions"),
    ]:
        with mock.patch.object(review, "Follower", None), pytest.raises(KeepsightError, match=message):
            review.create(classifier, folder, tmp_path / name, Settings())


@pytest.mark.slow
def test_the_button_teaches_and_the_server_then_answers_with_the_new_class(project, clip_source, page, tmp_path):
    first = tiny.write(tmp_path / "first", tiny.files(("ant", "bee"), train=6, test=2))
    project.set(backbone=f"local-dir:{clip_source}", image_size=None, precision="float32")
    project.keepsight("teach", first)
    inbox = tiny.write(tmp_path / "inbox", {f"{number}.png": picture("fox", number) for number in range(8)})
    with reviewing(project.layout, inbox) as client:
        scanned(client)
        open_page(page, client)
        for _ in range(6):
            press(page, "n")
            page.keyboard.type("red fox")
            press(page, "Enter")
        press(page, "x")
        page.get_by_role("button", name="Teach 7 decisions").click()
        answers = []

        def has_learned():
            assert client.get("/review/state").json()["teaching"]["progress"] != "failed"
            answers.append(client.ask(picture("fox", 99)))
            return answers[-1].json().get("id") == "red fox"

        eventually(has_learned)
        assert {answer.status_code for answer in answers} == {200}
        expect(page.locator("#teaching")).to_contain_text("Taught.")
        expect(page.locator("#teach")).to_have_text("Teach")
        expect(page.locator("article [aria-pressed=true] .label")).to_have_text(["red fox"])
        page.screenshot(path=tmp_path / "taught.png")
        settle(page)
        press(page, "u")
        expect(page.locator("#error")).to_contain_text("has been taught")
