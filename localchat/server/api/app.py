"""The routes of the public port, behind its guards. None of them manages models or the service."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from localchat.errors import LocalchatError
from localchat.messages import ModelSpec
from localchat.server.api.access import AccessPolicy
from localchat.server.api.handler import RequestHandler
from localchat.server.api.server import ApiServer
from localchat.server.memory import likely_window
from localchat.wire.anthropic import CountTokens, Messages
from localchat.wire.base import Json, Translation
from localchat.wire.errors import ApiError
from localchat.wire.openai.chat import ChatCompletions
from localchat.wire.openai.completions import Completions
from localchat.wire.openai.embeddings import Embeddings
from localchat.wire.openai.responses import Responses
from localchat.wire.openai.tokenize import Tokenization

POSTS: dict[str, type[Translation[Any]]] = {
    "/v1/chat/completions": ChatCompletions,
    "/v1/completions": Completions,
    "/v1/embeddings": Embeddings,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
    "/v1/messages/count_tokens": CountTokens,
    "/tokenize": Tokenization,
}
_HEALTH, _MODELS = "/health", "/v1/models"

log = logging.getLogger("localchat")


class App:
    def __init__(self, port: ApiServer, guards: AccessPolicy) -> None:
        self._port, self._guards, self._created = port, guards, int(time.time())
        self._with_cors: Callable[[Scope, Receive, Send], Awaitable[None]] = CORSMiddleware(
            self._route,
            allow_origins=guards.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["X-Localchat-Truncated", "Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = RequestHandler(scope, receive, send)
        try:
            self._guards.check_caller(handler.headers)
        except ApiError as refusal:
            log.info("Refused a request: %s", refusal.message)
            await handler.refuse(refusal)
        else:
            await (self._with_cors if "origin" in handler.headers else self._route)(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler, path = RequestHandler(scope, receive, send), scope["path"].removesuffix("/")
        try:
            if path != _HEALTH:
                self._guards.check_key(handler.headers)
            _check_route(scope["method"], path)
            if path in POSTS:
                await handler.answer(self._port, POSTS[path])
            elif path == _HEALTH:
                obstacle = self._port.not_ready_reason()
                await handler.send_json({"status": obstacle or "ready"}, 503 if obstacle else 200)
            else:
                with self._port.service.busy():
                    await handler.send_json(await self._models(path.removeprefix(_MODELS)[1:]))
        except Exception as error:
            if isinstance(error, ApiError):
                log.info("Refused a request: %s %s", error.status, error.code)
            await handler.refuse(error)

    async def _models(self, name: str) -> Json:
        port = self._port
        directory = await port.directory()
        models = {name: await directory.find(name)} if name else await asyncio.to_thread(directory.listing)
        port.windows |= {model.model: model.ready.window for model in port.service.pool.describe() if model.ready}
        windows = await asyncio.to_thread(lambda: [self._window(model) for model in models.values()])
        common = {"object": "model", "created": self._created, "owned_by": "localchat"}
        cards = [{"id": name, **common, "max_model_len": window} for name, window in zip(models, windows, strict=True)]
        return cards[0] if name else {"object": "list", "data": cards}

    def _window(self, model: ModelSpec) -> int | None:
        if model.id in self._port.windows:
            return self._port.windows[model.id]
        if model.remote:
            return model.remote.window
        try:
            return likely_window(model, self._port.settings.window)
        except LocalchatError:  # its files have just gone
            return None


def _check_route(method: str, path: str) -> None:
    if path not in (*POSTS, _HEALTH, _MODELS) and not path.startswith(f"{_MODELS}/"):
        routes = ", ".join([*POSTS, _MODELS, _HEALTH])
        raise ApiError(404, "unknown_route", f"There is no route {path[:200] or '/'}. The routes are: {routes}.")
    allowed = ("POST",) if path in POSTS else ("GET", "HEAD")
    if method not in allowed:
        raise ApiError(405, "method_not_allowed", f"{path[:200]} takes {allowed[0]}, not {method[:20]}.")
