"""What the server tells Prometheus."""

import time
from collections import deque
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keepsight.service.following import Follower
from keepsight.service.served import Ask, Row

_LATEST_PHOTOS = 1000
_NOVELTIES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


class Monitor:
    def __init__(self, follower: Follower[Any]) -> None:
        self._follower, self._registry = follower, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "keepsight", "registry": self._registry}
        ProcessCollector(registry=self._registry)
        self.requests = Counter("requests", "Requests to /predict.", ["status"], **own)
        self.seconds = Histogram("request_seconds", "The time of an answered request to /predict.", **own)
        self.waiting = Gauge("requests_in_progress", "Requests that the server holds.", **own)
        self.batch_sizes = Histogram("batch_size", "Images in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64), **own)
        self._photos = Counter("photos", "Photos that were answered or rejected.", ["outcome"], **own)
        self._classes = Counter("answers", "How often each class or tag was given.", ["label"], **own)
        self._novelty = Histogram("novelty", "The novelty of the photos.", buckets=_NOVELTIES, **own)
        self._model = Info("model", "The model that is served.", **own)
        self._were_rejected: deque[bool] = deque(maxlen=_LATEST_PHOTOS)
        for outcome in ("answered", "rejected"):
            self._photos.labels(outcome)
        about_share = f"The share that was rejected, of the last {_LATEST_PHOTOS} photos that were sent with `reject`."
        Gauge("rejected_share", about_share, **own).set_function(self._rejected_share)
        Gauge("model_changes", "New models that were taken.", **own).set_function(lambda: follower.changes)
        about_fault = "1 while a new model cannot be read, and the old one answers."
        Gauge("model_is_stale", about_fault, **own).set_function(lambda: follower.fault is not None)

    def note(self, row: Row, ask: Ask) -> None:
        is_rejected = row.get("label", "") is None
        self._photos.labels("rejected" if is_rejected else "answered").inc()
        if ask.reject_rate:
            self._were_rejected.append(is_rejected)
        if "novelty" in row:
            self._novelty.observe(row["novelty"])
        for label in [row["label"]] if row.get("label") else row.get("labels", ()):
            self._classes.labels(label).inc()

    def text(self) -> bytes:
        model = self._follower.model
        self._model.info({"version": model.version, "runtime": model.runtime})
        return generate_latest(self._registry)

    def _rejected_share(self) -> float:
        return sum(self._were_rejected) / max(len(self._were_rejected), 1)


class Counting:
    """It counts the requests to /predict, also those that the guards refuse."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/predict":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500  # unless an answer is begun

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            self._monitor.requests.labels(status).inc()
            if status == 200:
                self._monitor.seconds.observe(time.perf_counter() - started)
