"""The review page with 10,000 photos: the first scan, a restart, and the requests behind a key.

    python -m benchmarks.review_scale PROJECT

The photos are made-up patterns. The first scan is bound by the project's encoder, and the rest is not.
"""

import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil

from keepsight.data.decisions import Decision, Decisions
from keepsight.testing import samples

PHOTOS, DECIDED, KEYS = 10_000, 2000, 50


@contextmanager
def reviewing(project: Path, folder: Path, table: Path, title: str) -> Iterator[int]:
    """The port, once the scan is complete."""
    command = [sys.executable, "-m", "keepsight", "review", folder, "--table", table, "--port", "0"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+)/review", process.stdout.readline())[1])
            started, first = time.perf_counter(), None
            while not (state := request(port, "state"))["scan"]["is_complete"]:
                if state["counts"]["new"] and not first:
                    first = time.perf_counter() - started
                time.sleep(0.25)
            whole, megabytes = time.perf_counter() - started, psutil.Process(process.pid).memory_info().rss / 1e6
            print(f"{title}: first cards after {first or whole:.1f} s, all after {whole:.1f} s, {megabytes:.0f} MB")
            yield port
        finally:
            process.terminate()


def request(port: int, path: str, body: object = None) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, f"/review/{path}", content, {"Content-Type": "application/json"})
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return json.loads(response.read())


def main(project: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "inbox")).mkdir()
        for number in range(PHOTOS):
            samples.picture(f"pattern {number % 50}", number).save(folder / f"{number}.png")
        table = Decisions(Path(scratch, "decisions.csv"))
        with reviewing(project, folder, table.path, "The first scan"):
            pass
        table.record(Decision("inbox/0.png", "none of these"))
        with table.path.open("a") as file:
            file.writelines(f"inbox/{number}.png,none of these\n" for number in range(1, DECIDED))
        with reviewing(project, folder, table.path, f"A restart with {DECIDED} decisions") as port:
            seconds: dict[str, list[float]] = {"cards?pile=new": [], "decide": [], "state": []}
            for card in request(port, f"cards?pile=new&count={KEYS}"):
                for path, found in seconds.items():
                    started = time.perf_counter()
                    request(port, path, {"photo": card["id"], "labels": []} if path == "decide" else None)
                    found.append(time.perf_counter() - started)
    for path, found in seconds.items():
        print(f"{path}: median {1000 * statistics.median(found):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
