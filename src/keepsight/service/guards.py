"""Refuse a request by its headers alone, before any of its body is read."""

import hashlib
import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keepsight.service.settings import Settings, address_of, is_loopback

PAGE = "/review"
_OPEN_TO_ALL = "/health"  # it tells only that the server runs
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?")
# No other site may frame the page or embed a photo, and the page runs nothing but its own script.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": cause}, status, headers)


def most_bytes(settings: Settings) -> int:
    return int(settings.upload_megabytes * 1e6)


def too_large(settings: Settings) -> JSONResponse:
    return refusal(413, f"The upload is larger than the limit of {settings.upload_megabytes:g} MB.")


class Guards:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._names = {name.lower() for name in settings.allowed_hosts}
        # Browsers share cookies between ports, so two servers with different tokens need different names.
        proof = hashlib.sha256(f"cookie {settings.token}".encode()).hexdigest()
        self._cookie, self._proof = f"keepsight-{proof[:8]}", proof[8:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        early = self._early_answer(Request(scope)) if scope["type"] == "http" else None
        await (early or self._app)(scope, receive, send_with_headers)

    def _early_answer(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not self._is_ours(_name_in(host)):
            return refusal(403, "This server does not answer to that Host. Its option --allow-host adds a name.")
        if (origin := request.headers.get("origin")) is not None and not self._is_own_origin(origin.lower(), host):
            return refusal(403, "This server takes no requests from the pages of another Origin.")
        if token := self._settings.token:
            if request.scope["path"] == PAGE and _is_same(request.query_params.get("token", ""), token):
                return self._signed_in()
            if request.scope["path"] != _OPEN_TO_ALL and not self._has_token(request, token):
                cause = f"Send the token as `Authorization: Bearer TOKEN`. In a browser, open {PAGE}?token=TOKEN."
                return refusal(401, cause, {"WWW-Authenticate": "Bearer"})
        if int(request.headers.get("content-length", 0)) > most_bytes(self._settings):
            return too_large(self._settings)
        return None

    def _is_ours(self, name: str) -> bool:
        """Another site can point a name of its own at this server, but it cannot own an address."""
        if name and (is_loopback(name) or name in self._names or name == self._settings.host.lower()):
            return True
        return address_of(name) is not None and not is_loopback(self._settings.host)

    def _is_own_origin(self, origin: str, host: str) -> bool:
        """A proxy may have rewritten the Host, and the Origin then has the name that the user allowed."""
        scheme, _, place = origin.partition("://")
        if scheme not in ("http", "https"):
            return False
        return place == host or (_name_in(place) in self._names and _name_in(place) != _name_in(host))

    def _has_token(self, request: Request, token: str) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _is_same(given.strip(), token)
        return _is_same(request.cookies.get(self._cookie, ""), self._proof)

    def _signed_in(self) -> Response:
        """The page's pictures cannot send a header, so a cookie stands for the token."""
        response = RedirectResponse(PAGE, 303)
        response.set_cookie(self._cookie, self._proof, httponly=True, samesite="lax")
        return response


def _name_in(host: str) -> str:
    """Without the port. It is empty if the text is no host."""
    found = _HOST.fullmatch(host)
    return (found["address"] or found["name"]) if found else ""


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
