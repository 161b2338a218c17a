"""Take a port, and run an application on it."""

import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from keepsight.errors import KeepsightError
from keepsight.service.settings import Settings, address_of

if TYPE_CHECKING:
    import uvicorn
    from starlette.types import ASGIApp

_SECONDS_TO_FINISH = 60  # for the requests that it holds when it is stopped


def listener(settings: Settings) -> socket.socket:
    """Take it before the model is read. A busy port is then named at once, and early clients wait for their answer."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        taken = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise KeepsightError(f"Cannot listen: {error.strerror}. Choose another --port or --host.") from error
    taken.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body would wait 40 ms behind its head
    return taken


def url_of(taken: socket.socket) -> str:
    host, port = taken.getsockname()[:2]
    if (address := address_of(host)) and address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_of(app: "ASGIApp") -> "uvicorn.Server":
    import uvicorn

    # A log of requests would hold the token that opens the page.
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def run(app: "ASGIApp", taken: socket.socket) -> None:
    """Until Ctrl-C or SIGTERM. It first answers the requests that it holds."""
    with suppress(KeyboardInterrupt):
        server_of(app).run([taken])
