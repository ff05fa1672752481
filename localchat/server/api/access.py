"""Who may use the API server. These checks come before any work."""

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
    local: bool  # it listens on loopback alone

    def check_caller(self, headers: Headers) -> None:
        origin, host = headers.get("origin"), headers.get("host", "localhost")
        if origin is not None and not {origin.lower(), "*"} & set(self.origins):
            hint = f"To allow it, start `localchat serve` with --allow-origin {origin[:200]}"
            raise ApiError(403, "origin_not_allowed", "This web page may not use the API server.", hint)
        # A page can point its own name at 127.0.0.1. Off loopback the key keeps it out, and any name will do.
        if self.local and not self._is_allowed_host(_hostname(f"//{host}")):
            hint = f"Use localhost, or start `localchat serve` with --allow-origin http://{host[:200]}"
            raise ApiError(403, "host_not_allowed", "The Host header does not name this machine.", hint)

    def check_key(self, headers: Headers) -> None:
        if self.api_key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = [token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        if not any(hmac.compare_digest(key.encode(), self.api_key.encode()) for key in offered):
            hint = "Send the one that `localchat serve` was started with, as `Authorization: Bearer KEY`."
            raise ApiError(401, "invalid_api_key", f"The API key is {'wrong' if any(offered) else 'missing'}.", hint)

    def _is_allowed_host(self, name: str) -> bool:
        return is_loopback(name) or (bool(name) and name in (_DOCKER_HOST, *map(_hostname, self.origins)))


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
