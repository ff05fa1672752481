"""Which catalog models to offer: first the best for this machine, and another when that one cannot be had."""

from itertools import dropwhile

from localchat.models import catalog
from localchat.models.catalog import CatalogVariant
from localchat.models.names import parse
from localchat.models.store import installed


def recommended() -> list[CatalogVariant]:
    """Best first, and never none. Those that are installed and broken are left out."""
    picks, broken = catalog.recommend(), {model.record.id for model in installed() if model.broken}
    return [pick for pick in picks if pick.model not in broken] or picks


def next_best(name: str) -> list[CatalogVariant]:
    """The recommended models that follow `name` in the catalog. None for a model from outside it."""
    base = parse(name).base
    named = catalog.lookup(base)
    later = list(dropwhile(lambda entry: entry != named and base not in entry.repos, catalog.entries()))[1:]
    return [pick for pick in recommended() if pick.entry in later]


def with_next_best(name: str) -> list[str]:
    return [name, *(pick.model for pick in next_best(name))]
