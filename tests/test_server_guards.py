"""What the server refuses, and how it behaves under load. A stand-in for the model lets a test hold a batch."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import tiny
from keepsight.artifacts.bundle import About
from keepsight.commands import cli
from keepsight.errors import KeepsightError
from keepsight.pictures.reading import original
from keepsight.service import app, listening
from keepsight.service.served import Served
from keepsight.service.settings import Settings
from servers import PATIENCE, eventually, serving

PHOTO = tiny.encoded(tiny.picture("cat", 0))
BEARER = {"Authorization": "Bearer s3cret"}


class Widths(Served):
    """Its label tells the width of the image, and the `top` that was asked for."""

    runtime = "test"

    def __init__(self):
        super().__init__(About("class_incremental", 32, "float32", [["cat"]], [["{}"]]), "1")
        self.decoded, self.batches, self.may_answer = 0, [], threading.Event()
        self.may_answer.set()

    def _prepare(self, content):
        self.decoded += 1
        return original(content).width

    def _answer(self, images, ask):
        self.batches.append(len(images))
        assert self.may_answer.wait(PATIENCE)
        return [{"label": f"{width} {ask.top}"} for width in images]


class Fixed:
    def __init__(self, model):
        self.load, self.version = lambda: model, lambda: model.version


@pytest.fixture
def model():
    return Widths()


@pytest.fixture(scope="module")
def local():
    with serving(Fixed(Widths()), allowed_hosts=("Models.example",)) as client:
        yield client


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "models.example"}, 200),
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Host": "evil.example@localhost"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Origin": "https://models.example"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "models.example:1", "Origin": "http://models.example:2"}, 403),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(local, headers, status):
    assert local.ask(PHOTO, headers=headers).status_code == status
    assert local.get("/metrics", headers=headers).status_code == status


def test_any_other_address_needs_a_token(model, tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPSIGHT_TOKEN", " ")
    for host in ("0.0.0.0", "", "::", "models.example"):
        with pytest.raises(KeepsightError, match="needs a token"):
            cli.app(["serve", str(tmp_path), "--host", host], standalone_mode=False)
    with serving(Fixed(model), host="0.0.0.0", token="s3cret") as client:
        for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "s3cret"}, {b"Cookie": b"a=\xff"}):
            assert client.ask(PHOTO, headers=headers).status_code == 401
        for path in ("/metrics", "/model", "/openapi.json", "/review?token=no", "/model?token=s3cret"):
            assert client.get(path).status_code == 401
        assert (model.decoded, client.get("/health").status_code) == (0, 200)
        assert client.ask(PHOTO, headers=BEARER | {"Host": "192.0.2.1:8000"}).status_code == 200
        assert client.ask(PHOTO, headers=BEARER | {"Host": "evil.example"}).status_code == 403
        cookie = client.get("/review?token=s3cret").headers["set-cookie"]
        assert ("HttpOnly" in cookie, "s3cret" in cookie, client.ask(PHOTO).status_code) == (True, False, 200)


def test_an_oversized_upload_is_refused_before_it_is_decoded(model):
    head = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
    undeclared = iter([head, PHOTO, *[bytes(4000)] * 5, b"\r\n--cut--\r\n"])
    with serving(Fixed(model), upload_megabytes=0.01) as client:
        declared = client.ask(PHOTO + bytes(20_000))
        chunked = client.post(
            "/predict", content=undeclared, headers={"Content-Type": "multipart/form-data; boundary=cut"}
        )
        for answer in (declared, chunked):
            assert (answer.status_code, "limit of 0.01 MB" in answer.json()["error"]) == (413, True)
        assert (model.decoded, client.ask(PHOTO).status_code) == (0, 200)
        assert client.metric("requests_total", status="413") == 2


def test_no_path_or_url_is_read(model, tmp_path):
    (file := tmp_path / "photo.png").write_bytes(PHOTO)
    with serving(Fixed(model)) as client:
        for named in (str(file), file.as_uri(), f"{client.base_url}/health"):
            assert "No path or URL is read" in client.post("/predict", data={"file": named}).json()["error"]
            assert client.post("/predict", json={"file": named}).status_code == 422
            assert "not an image" in client.ask(named.encode(), name=named).json()["error"]
        assert model.batches == []


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"", {}, "not an image"),
        (tiny.encoded(Image.new("1", (9000, 9000))), {}, "larger than the limit"),
        (PHOTO, {"top": 0}, "'top'"),
        (PHOTO, {"reject_rate": "nan"}, "'reject_rate'"),
        (PHOTO, {"topp": 2}, "'topp'"),
    ],
    ids=["empty", "huge", "top", "rate", "misspelt"],
)
def test_a_bad_request_gets_a_4xx_with_the_cause(local, content, options, cause):
    for answer in (local.ask(content, **options), local.post("/predict", files={"file": content}, data=options)):
        assert (answer.status_code, cause in answer.json()["error"]) == (422, True)


def test_a_malformed_form_or_a_second_file_is_refused(local):
    two = local.post("/predict", files=[("file", PHOTO), ("file", PHOTO)])
    assert (two.status_code, "Too many files" in two.json()["error"]) == (400, True)
    for kind in ("multipart/form-data", "multipart/form-data; boundary=cut"):
        assert local.post("/predict", content=PHOTO, headers={"Content-Type": kind}).status_code == 400


def test_waiting_requests_share_a_batch_and_those_beyond_the_queue_get_a_503(model):
    images = [tiny.encoded(Image.new("RGB", (width, 8))) for width in range(1, 8)]
    model.may_answer.clear()
    with serving(Fixed(model), batch=4, queue=9) as client, ThreadPoolExecutor(9) as pool:
        try:
            first = pool.submit(client.ask, PHOTO, top=1)
            eventually(lambda: model.batches)
            waiting = [pool.submit(client.ask, image, top=1) for image in images[:6]]
            other, broken = pool.submit(client.ask, images[6], top=2), pool.submit(client.ask, b"no", top=1)
            eventually(lambda: client.metric("requests_in_progress") == 9)
            refused = client.ask(PHOTO)  # it is answered while the model is held
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert client.get("/health").status_code == 200
        finally:
            model.may_answer.set()
        assert [answer.result().json()["label"] for answer in waiting] == [f"{width} 1" for width in range(1, 7)]
        assert [answer.result().json().get("label") for answer in (first, other, broken)] == ["16 1", "7 2", None]
        assert max(model.batches) in (3, 4)  # the broken image may have had a place in the fullest
        assert client.ask(PHOTO).status_code == 200


def test_a_stalled_upload_gives_its_place_back(model, monkeypatch):
    monkeypatch.setattr(app, "UPLOAD_SECONDS", 0.05)
    head = "POST /predict HTTP/1.1|Host: localhost|Content-Type: multipart/form-data; boundary=cut|Content-Length: 99||"
    with serving(Fixed(model), queue=1) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), PATIENCE) as connection:
            connection.sendall(head.replace("|", "\r\n").encode())
            assert connection.recv(12) == b"HTTP/1.1 408"
        assert client.metric("requests_in_progress") == 0


def test_a_busy_port_is_named(local):
    with pytest.raises(KeepsightError, match="Choose another --port"):
        listening.listener(Settings(port=local.base_url.port))
