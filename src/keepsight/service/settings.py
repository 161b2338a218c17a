"""How a server listens, and what it takes on. It is checked before a model is read."""

import ipaddress
import re
from dataclasses import dataclass, field

from keepsight.errors import KeepsightError
from keepsight.service.served import Ask

TOKEN_VARIABLE = "KEEPSIGHT_TOKEN"


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000  # 0 takes a free one
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()  # further names under which clients reach it
    upload_megabytes: float = 32
    batch: int = 16  # the most images that go through the model together
    queue: int = 64  # the most requests that it holds at once
    usual: Ask = field(default_factory=Ask)  # for a request that does not say

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise KeepsightError(f"{TOKEN_VARIABLE} may hold only ASCII letters, digits and signs, and no space.")
        if not (self.token or is_loopback(self.host)):
            raise KeepsightError(
                f"Other machines can reach '{self.host}', so it needs a token. Set {TOKEN_VARIABLE} to a long random "
                "text, which clients then send as `Authorization: Bearer TOKEN`."
            )
        for name in self.allowed_hosts:
            if not (re.fullmatch(r"[\w.-]+", name) or address_of(name)):
                raise KeepsightError(f"--allow-host takes a name such as models.example.org, and not '{name}'.")
        if self.usual.reject_rate is not None and not 0 < self.usual.reject_rate < 1:
            raise KeepsightError("The reject rate is a share between 0 and 1, such as 0.05.")


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
