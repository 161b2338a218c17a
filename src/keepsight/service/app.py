"""The routes that every server has."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from keepsight import __version__
from keepsight.errors import KeepsightError
from keepsight.pictures.opening import BadImageError
from keepsight.service import guards, schemas
from keepsight.service.batching import Batcher
from keepsight.service.following import Follower
from keepsight.service.guards import refusal
from keepsight.service.monitoring import Counting, Monitor
from keepsight.service.schemas import Options
from keepsight.service.settings import Settings

UPLOAD_SECONDS = 60.0  # a client that stalls holds a place in the queue for no longer


class Predictor:
    """POST /predict. It runs on the event loop alone, so its count needs no lock."""

    def __init__(self, batcher: Batcher, monitor: Monitor, settings: Settings) -> None:
        self._batcher, self._monitor, self._settings = batcher, monitor, settings
        self._held = 0
        monitor.waiting.set_function(lambda: self._held)

    async def predict(self, request: Request, options: Annotated[Options, Query()]) -> Response:
        """Answer for one image, as a row of `keepsight predict --json`. The options may also be fields of the form."""
        if self._held >= self._settings.queue:
            return refusal(503, "The server is overloaded. Try again.", {"Retry-After": "1"})
        self._held += 1
        try:
            form = await _form(request)
            try:
                return await self._answer(form, options)
            finally:
                await form.close()
        finally:
            self._held -= 1

    async def _answer(self, form: FormData, options: Options) -> Response:
        fields = dict(form)
        if not isinstance(upload := fields.pop("file", None), UploadFile):
            return refusal(422, "Send the image itself as the multipart field `file`. No path or URL is read.")
        try:
            ask = Options.model_validate(options.model_dump() | fields).ask(self._settings.usual)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from error
        row, version = await asyncio.wrap_future(self._batcher.submit(upload.file, ask))
        self._monitor.note(row, ask)
        return JSONResponse({"path": upload.filename or None, **row}, headers={"X-Keepsight-Model": version})


async def _form(request: Request) -> FormData:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await request.form(max_files=1, max_fields=16, max_part_size=2**16)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The upload did not arrive within {UPLOAD_SECONDS:g} s.") from error


def create(follower: Follower[Any], settings: Settings, more: Sequence[AbstractContextManager[Any]] = ()) -> FastAPI:
    """Each of `more` is entered when the server starts, and left when it has answered its last request."""
    monitor = Monitor(follower)
    batcher = Batcher(lambda: follower.model, settings.batch, monitor.batch_sizes.observe)
    workers: list[AbstractContextManager[Any]] = [follower, batcher, *more]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with ExitStack() as stack:
            for worker in workers:
                stack.enter_context(worker)
            yield

    # FastAPI's pages for the description would load their scripts from another site.
    app = FastAPI(title="Keepsight", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    described_token = [Depends(HTTPBearer(auto_error=False))] if settings.token else []  # `Guards` checks it
    app.post(
        "/predict",
        response_model=schemas.Label | schemas.Tags | schemas.Text,
        responses=schemas.REFUSALS,
        openapi_extra=schemas.UPLOAD,
        dependencies=described_token,
    )(Predictor(batcher, monitor, settings).predict)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the model is ready, and needs no token."""
        return {"status": "ready"}

    @app.get("/model", dependencies=described_token)
    async def model() -> schemas.ModelInfo:
        """The model that answers now."""
        served = follower.model
        names = served.about.names
        pairs = zip(served.about.own_ids or names, names, strict=True)
        return schemas.ModelInfo(
            version=served.version,
            runtime=served.runtime,
            scenario=served.about.scenario,
            classes=[schemas.KnownClass(id=own_id, name=name) for own_id, name in pairs],
            fault=follower.fault,
        )

    @app.get("/metrics", response_class=Response, dependencies=described_token)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(monitor.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    _name_causes(app, settings)
    # The last one sees a request first. The first counts the bytes of a body that does not declare its length.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=guards.most_bytes(settings))
    app.add_middleware(guards.Guards, settings=settings)
    app.add_middleware(Counting, monitor=monitor)
    return app


def _name_causes(app: FastAPI, settings: Settings) -> None:
    """Every refusal is a JSON object with an `error`."""

    @app.exception_handler(KeepsightError)
    async def of_ours(_: Request, error: KeepsightError) -> Response:
        if isinstance(error, BadImageError):
            return refusal(422, f"The image cannot be read: {error}.")
        return refusal(400, str(error))

    @app.exception_handler(HTTPException)
    async def of_http(_: Request, error: HTTPException) -> Response:
        if error.status_code == 413:
            return guards.too_large(settings)
        return refusal(error.status_code, error.detail, dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def of_validation(_: Request, error: RequestValidationError) -> Response:
        return refusal(422, " ".join(f"{fault['loc'][-1]!r}: {fault['msg']}." for fault in error.errors()))
