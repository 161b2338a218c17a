"""Keepsight's server on a free port of the loopback address, in a thread of the test or as a process."""

import contextlib
import re
import signal
import subprocess
import sys
import threading
import time

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from keepsight.service import app, listening
from keepsight.service.exports import ExportSource
from keepsight.service.following import Follower
from keepsight.service.settings import Settings

PATIENCE = 300  # seconds. Only a test that fails waits so long.


class Client(httpx2.Client):
    def ask(self, content, name="photo.png", headers=None, **options):
        return self.post("/predict", files={"file": (name, content)}, params=options, headers=headers)

    def metric(self, name, **labels):
        for family in text_string_to_metric_families(self.get("/metrics").text):
            for sample in family.samples:
                if (sample.name, sample.labels) == (f"keepsight_{name}", labels):
                    return sample.value
        return None


def client_of(url):
    return Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=False)  # it reads no certificates then


@contextlib.contextmanager
def running(application, port=0):
    with listening.listener(Settings(port=port)) as listener:
        server, url = listening.server_of(application), listening.url_of(listener)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with client_of(url) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def serving(source, **values):
    """`source` may be an export's folder. The server listens on the loopback address whatever `host` says."""
    settings = Settings(**values)
    source = source if hasattr(source, "load") else ExportSource(source)
    return running(app.create(Follower(source, settings.usual), settings))


@contextlib.contextmanager
def started(*words, **options):
    """`python WORDS --port 0`. Ctrl-C must end it cleanly."""
    command = [sys.executable, *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            with client_of(re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]) as client:
                yield client
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
