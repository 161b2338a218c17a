"""The page, and the requests that it makes."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from keepsight.service.following import Follower
from keepsight.service.guards import PAGE, refusal
from keepsight.service.review.desk import Desk, Pile, UnknownPhotoError
from keepsight.service.review.examiner import Examiner
from keepsight.service.review.teaching import Teacher

_FILES = {"page.html": "text/html", "page.css": "text/css", "page.js": "text/javascript"}


class Choice(BaseModel):
    photo: str
    labels: list[Annotated[str, Field(max_length=1000)]] = Field(max_length=1000)


def add_page(app: FastAPI, desk: Desk, teacher: Teacher, follower: Follower[Examiner]) -> None:
    router = APIRouter(prefix=PAGE, include_in_schema=False)  # they serve the page alone, and may change with it

    @router.get("")
    def page() -> Response:
        return page_file("page.html")

    @router.get("/files/{name}")
    def page_file(name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        content = Path(__file__).with_name(name).read_bytes()
        return Response(content, media_type=_FILES[name], headers={"Cache-Control": "no-cache"})

    @router.get("/state")
    def state() -> dict[str, Any]:
        teaching = {"progress": teacher.progress(), "output": teacher.output()}
        found = desk.state()
        return found | {"teaching": teaching, "fault": found["fault"] or follower.fault}

    @router.get("/cards")
    def cards(
        pile: Pile, start: Annotated[int, Query(ge=0)] = 0, count: Annotated[int, Query(ge=1, le=100)] = 24
    ) -> list[dict[str, Any]]:
        return desk.cards(pile, start, count)

    @router.get("/photos/{photo}")
    def picture(photo: str, large: bool = False) -> Response:
        content = desk.picture(_digest(photo), large)
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @router.post("/decide")
    def decide(choice: Choice) -> dict[str, Any]:
        return desk.decide(_digest(choice.photo), choice.labels)

    @router.post("/undo")
    def undo() -> dict[str, Any]:
        return desk.undo()

    @router.post("/teach")
    def teach() -> None:
        teacher.start()

    app.include_router(router)

    @app.get("/", include_in_schema=False)
    def start() -> Response:
        return RedirectResponse(PAGE)

    @app.exception_handler(UnknownPhotoError)
    async def of_unknown_photo(_: Request, error: UnknownPhotoError) -> Response:
        return refusal(404, str(error))

    @app.exception_handler(OSError)
    async def of_the_disk(_: Request, error: OSError) -> Response:
        return refusal(500, f"The server cannot read or write its files: {error.strerror}.")


def _digest(photo: str) -> bytes:
    try:
        return bytes.fromhex(photo)
    except ValueError as error:
        raise UnknownPhotoError from error
