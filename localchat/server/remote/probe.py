"""Whether a remote is ready, and what it tells of itself. Nothing of the user's is sent."""

from typing import Literal, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from localchat.errors import LocalchatError, ModelNotFoundError
from localchat.messages import Progress
from localchat.server.remote.connection import SLOW_SECONDS, Connection, Emit, PassingFault, T

# "vllm" stands for any server that lists `max_model_len`, as another localchat does.
Flavor = Literal["vllm", "llama-server", "ollama", "other"]
_NAMED_MODELS = 8


class Served(NamedTuple):
    model: str
    flavor: Flavor
    window: int | None
    counts: bool = False  # it has a route that gives token ids


class _Card(Struct):
    id: str
    owned_by: str | None = None
    aliases: list[str] | None = None
    max_model_len: int | None = None


class _Cards(Struct):
    data: list[_Card] | None  # null from an Ollama with no models


class _Slot(Struct):
    n_ctx: int | None = None


class _Props(Struct):
    default_generation_settings: _Slot


class _Running(Struct):
    name: str
    context_length: int | None = None


class _AllRunning(Struct):
    models: list[_Running]


class TokenIds(Struct):
    tokens: list[int]


async def probe(connection: Connection, emit: Emit) -> Served:
    card = _choose(connection, (await connection.fetch(f"{connection.base}/models", _Cards)).data or [])
    root = connection.root
    if card.owned_by == "llamacpp":
        props = await _offered(connection, f"{root}/props?model={quote(card.id, safe='')}", _Props)
        counts = await _offered(connection, f"{root}/tokenize", TokenIds, {"model": card.id, "content": "x"})
        return Served(card.id, "llama-server", props.default_generation_settings.n_ctx if props else None, bool(counts))
    if card.max_model_len:
        counts = await _offered(connection, f"{root}/tokenize", TokenIds, {"model": card.id, "prompt": "x"})
        return Served(card.id, "vllm", card.max_model_len, bool(counts))
    if running := await _offered(connection, f"{root}/api/ps", _AllRunning):
        if not any(model.name == card.id for model in running.models):
            # Ollama settles a model's window as it loads it, which a request with no prompt makes it do.
            emit(Progress(f"waiting for {connection.host} to load {card.id}"))
            await connection.fetch(f"{root}/api/generate", dict, {"model": card.id, "stream": False}, SLOW_SECONDS)
            running = await connection.fetch(f"{root}/api/ps", _AllRunning)
        return Served(card.id, "ollama", next((m.context_length for m in running.models if m.name == card.id), None))
    return Served(card.id, "other", None)


def _choose(connection: Connection, cards: list[_Card]) -> _Card:
    wanted = connection.access.model
    if not wanted and len(cards) == 1:
        return cards[0]
    for name in (wanted, f"{wanted}:latest"):
        if card := next((card for card in cards if name in (card.id, *(card.aliases or ()))), None):
            return card
    if not cards:
        raise ModelNotFoundError(f"{connection.name}: {connection.host} has no models.", "Install one there.")
    choices = ", ".join(f"{connection.name}/{card.id}" for card in cards[:_NAMED_MODELS])
    problem = f"has no model {wanted}" if wanted else "has several models"
    more = f" and {len(cards) - _NAMED_MODELS} more" if len(cards) > _NAMED_MODELS else ""
    raise ModelNotFoundError(f"{connection.name}: {connection.host} {problem}.", f"Choose from: {choices}{more}.")


async def _offered(connection: Connection, url: str, kind: type[T], body: object = None) -> T | None:
    """None from a route that this server, or a gateway before it, does not have."""
    try:
        return await connection.fetch(url, kind, body)
    except (LocalchatError, PassingFault) as error:
        if isinstance(error, PassingFault) and not error.answered:
            raise
        return None
