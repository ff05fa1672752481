"""Model names on the API server. A name from a request is only ever compared, never opened or fetched."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Mapping

from localchat.errors import LocalchatError, ModelNotFoundError
from localchat.messages import ModelSpec
from localchat.models.names import Name, is_hub_id, split_tag
from localchat.models.records import Record
from localchat.models.remotes import list_remotes, remote_spec
from localchat.models.resolve import locate, matching_records
from localchat.models.store import installed


class ModelRegistry:
    def __init__(self, served: ModelSpec, aliases: Mapping[str, ModelSpec]) -> None:
        self.served = served
        self._fixed = {**aliases}
        self._fixed.setdefault(self.served_id, served)
        self._found = {name.casefold(): model for name, model in self._fixed.items()}

    @property
    def served_id(self) -> str:
        return _ids(self.served)[0]

    def listing(self) -> dict[str, ModelSpec]:
        """By id, the served model first. It reads the disk."""
        listed = {self.served_id: self.served, **self._fixed}
        taken = {name.casefold() for name in listed}
        for model in (model.spec for model in installed()):
            name = next((name for name in _ids(model) if name.casefold() not in taken), None)
            if name and model.path != self.served.path:
                listed[name] = model
                taken.add(name.casefold())
        for remote in list_remotes():
            with contextlib.suppress(LocalchatError):  # without its key it cannot answer
                listed.setdefault(remote.id, remote_spec(remote.id))
        return listed

    async def find(self, name: str) -> ModelSpec:
        model = self._found.get(name.casefold())
        if model is None and name.startswith("@"):
            return remote_spec(name)
        if model is None or not (model in self._fixed.values() or os.path.lexists(model.path)):
            model = self._found[name.casefold()] = await asyncio.to_thread(self._search, name)
        return model

    def _search(self, text: str) -> ModelSpec:
        listed = self.listing()
        exact = (model for name, model in listed.items() if name.casefold() == text.casefold())
        if model := next(exact, None) or _by_other_name(Name(*split_tag(text)), [self.served, *self._fixed.values()]):
            return model
        raise ModelNotFoundError(
            f"There is no model {text!r} here.",
            f"Choose from: {', '.join(listed)}. `localchat pull` installs others, and `localchat serve --alias "
            "NAME=MODEL` adds a name.",
        )


def _by_other_name(name: Name, preferred: Iterable[ModelSpec]) -> ModelSpec | None:
    """A hub id or a catalog name. Without a tag it means the variant that is being served, if one is."""
    if ("/" in name.base or "\\" in name.base) and not is_hub_id(name.base):
        return None
    for model in preferred:
        if matching_records(name, [Record(model.id, model.path, "path")]) and name.tag in (None, model.quant):
            return model
    try:
        return locate(name).spec
    except LocalchatError:
        return None


def _ids(model: ModelSpec) -> list[str]:
    """The id's last part, then longer ones for when that is taken. Some clients refuse a slash."""
    parts = model.id.replace("\\", "/").removesuffix(".gguf").split("/")
    if model.remote:
        return ["--".join(parts)]
    return ["--".join(parts[-count:]) for count in range(1, min(len(parts), 3) + 1)]
