"""Who may use the port. These checks come before any work."""

import hmac
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from localchat.server.api.listen import is_loopback
from localchat.wire.errors import ApiError

_DOCKER_HOST = "host.docker.internal"  # no public DNS server can answer for .internal


class AccessPolicy(NamedTuple):
    api_key: str | None
    origins: tuple[str, ...]  # in lower case, or "*"
    local: bool  # the port is open on loopback alone

    def check_caller(self, headers: Headers) -> None:
        origin, host = headers.get("origin"), headers.get("host", "localhost")
        if origin is not None and not {origin.lower(), "*"} & set(self.origins):
            advice = f"To allow it, start `localchat serve` with --allow-origin {origin[:200]}"
            raise ApiError(403, "origin_not_allowed", f"This web page may not use the port. {advice}")
        # A page can point its own name at 127.0.0.1. Off loopback the key keeps it out, and any name will do.
        if self.local and not self._is_ours(_hostname(f"//{host}")):
            advice = f"Use localhost, or start `localchat serve` with --allow-origin http://{host[:200]}"
            raise ApiError(403, "host_not_allowed", f"The Host header does not name this machine. {advice}")

    def check_key(self, headers: Headers) -> None:
        if self.api_key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = [token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        if not any(hmac.compare_digest(key.encode(), self.api_key.encode()) for key in offered):
            advice = "Send the one that `localchat serve` was started with, as `Authorization: Bearer KEY`."
            raise ApiError(401, "invalid_api_key", f"The API key is {'wrong' if any(offered) else 'missing'}. {advice}")

    def _is_ours(self, name: str) -> bool:
        return is_loopback(name) or (bool(name) and name in (_DOCKER_HOST, *map(_hostname, self.origins)))


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
