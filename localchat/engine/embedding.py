"""Loads an embedding model, which needs no generation loop."""

from collections.abc import Callable

import numpy as np

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import Setup
from localchat.engine.kernel_check import Tell
from localchat.engine.loader import engine_info, first_working
from localchat.errors import ModelError
from localchat.messages import LoadOptions, ModelSpec, Ready, Vectors

Embedder = Callable[[list[str | list[int]]], Vectors]


def load_embedder(model: ModelSpec, options: LoadOptions, tell: Tell) -> tuple[Embedder, Ready]:
    threads = options.threads or hardware.default_threads()

    def attempt(setup: Setup) -> tuple[Embedder, Ready]:
        embedder = loading.open_embedder(model, setup, threads)
        if not np.isfinite(np.frombuffer(embedder.embed(["A test."]).rows[0], "<f4")).all():
            raise ModelError("its embeddings were not numbers")
        return embedder.embed, Ready(engine_info(model, setup), embedder.window, threads, setup.dtype)

    return first_working(model, options, attempt, tell)
