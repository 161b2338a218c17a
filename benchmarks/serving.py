"""`keepsight serve` under load from 16 clients on the loopback address. The machine must be idle.

    python -m benchmarks.serving EXPORT LATER_EXPORT PHOTOS [--requests 5000]

It sets the server's rate beside the bare encoder's, watches its memory, overloads it, and changes between the
two exports. The bare encoder is given pixels that are ready. The server also decodes, and shares its cores with the
clients.
"""

import argparse
import http.client
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from keepsight.artifacts import bundle
from keepsight.artifacts.images import MemoryBlob
from keepsight.data.readers.listing import is_image, walk
from keepsight.distributed.parallel import cores
from keepsight.pictures.preparation import Preparation
from keepsight.pictures.reduction import reduced
from keepsight.service.settings import Settings

CLIENTS, ROUNDS, CHANGES = 16, 5, 4
PHOTOS = 128  # in one round
_BOUNDARY = "keepsight-benchmark"


class Reply(NamedTuple):
    status: int  # 0 if the connection failed
    seconds: float
    model: str | None


def form_of(photo: bytes) -> bytes:
    head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="photo"\r\n\r\n'
    return head.encode() + photo + f"\r\n--{_BOUNDARY}--\r\n".encode()


def ask(connection: http.client.HTTPConnection, form: bytes) -> Reply:
    started = time.perf_counter()
    try:
        connection.request("POST", "/predict", form, {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"})
        (response := connection.getresponse()).read()
    except (OSError, http.client.HTTPException):
        connection.close()
        return Reply(0, time.perf_counter() - started, None)
    return Reply(response.status, time.perf_counter() - started, response.getheader("X-Keepsight-Model"))


@contextmanager
def server(python: str | Path, export: Path, **options: Any) -> Iterator[tuple[int, psutil.Process]]:
    """Its port and its process, once it has read its model."""
    command = [python, "-m", "keepsight", "serve", export, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            if not (found := re.search(r":(\d+)$", process.stdout.readline())):
                sys.exit("The server did not start.")
            yield int(found[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def send(port: int, forms: Sequence[bytes], goes_on: Callable[[int], bool], clients: int = CLIENTS) -> list[Reply]:
    """Each client sends its next request when it has its answer, for as long as `goes_on(the request's number)`."""
    numbers, replies = itertools.count(), []

    def client(_: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            while goes_on(number := next(numbers)):
                replies.append(reply := ask(connection, forms[number % len(forms)]))
                if reply.status == 503:
                    time.sleep(1)  # as its Retry-After says

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return replies


def bare_encoder(export: Path, photos: Sequence[bytes]) -> Callable[[], object]:
    """One pass over the photos, in the runtime that the server takes."""
    about, files = bundle.read_info(export)
    if files and bundle.has_prepared_graph(files):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        session = onnxruntime.InferenceSession(export / bundle.GRAPH_FILE, options)
        prepare = Preparation.from_json(session.get_modelmeta().custom_metadata_map["preparation"])
        batches = np.split(np.stack(list(map(prepare, photos))), len(photos) // CLIENTS)
        return lambda: [session.run(None, {"prepared_images": batch}) for batch in batches]
    from keepsight.scenarios.backbone import backbone_for

    folder = export / bundle.BACKBONE
    backbone = backbone_for(about.scenario, folder, about.image_size, about.precision, about.preparation)
    pixels = backbone.pixels([MemoryBlob(content=reduced(photo, about.rendering).content) for photo in photos])
    return lambda: [backbone.encode_frozen(batch) for batch in pixels.split(backbone.batch_size)]


def rates(port: int, forms: Sequence[bytes], encode: Callable[[], object]) -> dict[str, Any]:
    """In turns, so that both meet the same disturbances. The first round warms them up."""
    bare, served, replies = [], [], []
    for _ in range(ROUNDS + 1):
        started = time.perf_counter()
        encode()
        bare.append(len(forms) / (time.perf_counter() - started))
        started = time.perf_counter()
        replies += send(port, forms, lambda number: number < len(forms))
        served.append(len(forms) / (time.perf_counter() - started))
    return {
        "bare_images_per_second": statistics.median(bare[1:]),
        "served_images_per_second": statistics.median(served[1:]),
        "shares_of_bare": [ours / theirs for ours, theirs in zip(served[1:], bare[1:], strict=True)],
        **_tally(replies),
    }


def memory(port: int, forms: Sequence[bytes], process: psutil.Process, requests: int) -> dict[str, Any]:
    megabytes, replies = [process.memory_info().rss / 1e6], []
    for _ in range(10):
        replies += send(port, forms, lambda number: number < requests // 10)
        megabytes.append(process.memory_info().rss / 1e6)
    return {"megabytes_after_each_tenth": megabytes, **_tally(replies)}


def changes(port: int, forms: Sequence[bytes], link: Path, exports: Sequence[Path]) -> dict[str, Any]:
    """The link leads to the first export, and is turned to each of the two in turn."""
    done, seconds = threading.Event(), []
    with ThreadPoolExecutor(1) as pool, closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        load = pool.submit(send, port, forms, lambda _: not done.is_set())
        try:
            for number in range(1, CHANGES + 1):
                before, started = ask(connection, forms[0]).model, time.perf_counter()
                (draft := link.with_name("next")).symlink_to(exports[number % 2])
                draft.replace(link)
                while ask(connection, forms[0]).model == before:
                    if time.perf_counter() - started > 300:
                        sys.exit("The server did not take the other export. Are the two the same model?")
                seconds.append(time.perf_counter() - started)
        finally:
            done.set()
    replies = load.result()
    return {"seconds_of_each": seconds, "models": len({reply.model for reply in replies}), **_tally(replies)}


def overload(port: int, forms: Sequence[bytes]) -> dict[str, Any]:
    clients = 2 * Settings().queue
    replies = send(port, forms, lambda number: number < 6 * clients, clients)
    refused = [reply for reply in replies if reply.status == 503]
    return {"clients": clients, "refusals": _tally(refused) if refused else None, **_tally(replies)}


def _tally(replies: Sequence[Reply]) -> dict[str, Any]:
    statuses = [reply.status for reply in replies]
    times = np.percentile([1000 * reply.seconds for reply in replies], [50, 99, 100])
    return {
        "by_status": {status: statuses.count(status) for status in sorted(set(statuses))},
        "milliseconds": dict(zip(("median", "99%", "longest"), times.tolist(), strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("export", "later_export", "photos"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--requests", type=int, default=5000, help="over which memory is watched")
    given = parser.parse_args()
    found = [file for file in walk(given.photos) if is_image(file)]
    photos = [found[place].read_bytes() for place in np.linspace(0, len(found) - 1, PHOTOS).astype(int)]
    forms = list(map(form_of, photos))

    def report(name: str, figures: dict[str, Any]) -> None:
        print(name, re.sub(r"(\.\d\d)\d+", r"\1", json.dumps(figures)), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "model")).symlink_to(given.export)
        with server(sys.executable, link) as (port, process):
            report("rate", rates(port, forms, bare_encoder(given.export, photos)))
            if given.requests:
                report("memory", memory(port, forms, process, given.requests))
            report("overload", overload(port, forms))
            report("changes", changes(port, forms, link, [given.export, given.later_export]))
            time.sleep(6)  # for the last model but one to be dropped
            report("afterwards", {"megabytes": process.memory_info().rss / 1e6})


if __name__ == "__main__":
    main()
