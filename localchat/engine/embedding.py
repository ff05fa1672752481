"""Loads an embedding model, which needs no generation loop."""

from collections.abc import Callable

import numpy as np

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import BackendSetup
from localchat.engine.loader import engine_info, load_with_fallbacks
from localchat.errors import ModelError
from localchat.messages import LoadOptions, ModelSpec, Ready, Report, Vectors

Embedder = Callable[[list[str | list[int]]], Vectors]


def load_embedder(model: ModelSpec, options: LoadOptions, report: Report) -> tuple[Embedder, Ready]:
    threads = options.threads or hardware.default_threads()

    def attempt(setup: BackendSetup) -> tuple[Embedder, Ready]:
        embedder = loading.open_embedder(model, setup, threads)
        if not np.isfinite(np.frombuffer(embedder.embed(["A test."]).rows[0], "<f4")).all():
            raise ModelError("Its embeddings were not numbers.")
        return embedder.embed, Ready(engine_info(model, setup), embedder.window, threads, setup.dtype)

    return load_with_fallbacks(model, options, attempt, report)
