"""The benchmark of all interfaces: its inputs, its meter, and the page that shows its stored figures."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from benchmarks.interfaces import inputs, page
from benchmarks.interfaces.meter import Meter
from benchmarks.interfaces.rows import GROWTH, ROWS
from benchmarks.pages import filled
from keepsight.data.readers import detection
from workspace import REPOSITORY


def test_the_page_has_the_stored_figures_of_every_row():
    rows, text = page.stored()["rows"], page.PAGE.read_text()
    assert {name: set(rows[name]) for name in rows} == {name: set(row.scenarios) for name, row in ROWS.items()}
    assert filled(text, {"interfaces": page.table(rows)}) == text


def test_only_the_rows_that_the_page_names_grow_more_than_tenfold():
    steep = set()
    for name, by_scenario in page.stored()["rows"].items():
        for sizes in by_scenario.values():
            small, large = (sizes[size]["keepsight"]["seconds"] for size in ("small", "large"))
            if round(large / small) > GROWTH:
                steep.add(name)
    assert steep <= {".edit", "serve", "serve-onnx"}


def test_every_scenario_gets_the_same_seeded_photos_and_one_from_a_phone_in_each_set(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PHONE_SIZE", (400, 300))
    contents = []
    for scenario, kind in zip(inputs.SCENARIOS, ("single-label", "multi-label", "captions"), strict=True):
        batch = inputs.Supply(tmp_path / scenario).batch(scenario, "learned", classes=2, each=3, times=2)
        photos = [tmp_path / photo for photo in batch.labelled()]
        assert detection.read(batch.photos, tmp_path).kind == kind
        assert [Image.open(photo).size for photo in photos].count((400, 300)) == 2
        contents.append({photo.read_bytes() for photo in photos})
    assert len(contents[0]) == 12
    assert contents[0] == contents[1] == contents[2]


@pytest.mark.slow
def test_the_meter_sees_a_process_that_its_parent_has_left_behind():
    orphan = "import os, time\nif not os.fork():\n    held = b'x' * 3_000_000_000\n    time.sleep(0.5)"
    with Meter() as meter:
        subprocess.run([sys.executable, "-c", orphan], stdout=subprocess.PIPE, check=True)  # until its output closes
    assert meter.usage["megabytes"] >= 3000


@pytest.mark.slow
def test_one_row_is_measured_at_both_sizes_beside_its_plain_script():
    command = [sys.executable, "-m", "benchmarks.interfaces", "--only", "add", "--scenario", "captions"]
    rows = json.loads(subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    assert list(rows) == ["add"]
    sides = {size: list(usages) for size, usages in rows["add"]["captions"].items() if all(usages.values())}
    assert sides == {"small": ["keepsight", "plain"], "large": ["keepsight", "plain"]}
