"""Finds the model that a command should use, and gets one if there is none."""

from typing import TYPE_CHECKING

import click
from msgspec import structs

from localchat.cli.streams import interactive
from localchat.cli.terminal import StatusLine, say
from localchat.config import load_settings
from localchat.errors import ModelNotFoundError
from localchat.messages import ModelSpec, Notice, Progress
from localchat.models import catalog
from localchat.models.names import parse
from localchat.models.resolve import is_on_hub, resolve
from localchat.text import human_size, short_name

if TYPE_CHECKING:
    from localchat.models.plan import Plan
    from localchat.models.store import Installed


def model_to_use(name: str | None, verbose: bool = True) -> ModelSpec:
    """Only a first run downloads without asking, and only the starter model."""
    try:
        return resolve(name)
    except ModelNotFoundError:
        name = name or load_settings().model
        if name and not (interactive() and not name.startswith("@") and is_on_hub(parse(name))):
            raise
    from localchat.cli.pull import offer_draft, tell_result

    with StatusLine(verbose) as status:
        model = _offer(name, status) if interactive() else _fetch_starter(status)
    if verbose:
        tell_result(model, may_ask=False)
    if interactive():
        offer_draft(model, may_ask=True, verbose=verbose)
    return model.spec


def _offer(name: str | None, status: StatusLine) -> "Installed":
    from localchat.models.offers import recommended, with_next_best
    from localchat.models.pull import pull_first

    say(f"{name} is not installed." if name else "No model is installed yet. Looking for one that fits this machine.")
    names = with_next_best(name) if name else [pick.model for pick in recommended()]
    offered: list[str] = []

    def agree(plan: "Plan") -> bool:
        # Enter alone, which may have been typed ahead, never takes a model in place of the one that was wanted.
        is_substitute = bool(offered) or (name is not None and plan.id in names[1:])
        offered.append(plan.id)
        question = "Install this one instead?" if is_substitute else "Install it?"
        return click.confirm(question, default=not is_substitute, err=True)

    return pull_first(names, status.show, agree)


def _fetch_starter(status: StatusLine) -> "Installed":
    from localchat.models.pull import pull

    def report(event: Progress | Notice) -> None:
        status.show(structs.replace(event, detail=True) if isinstance(event, Notice) else event)

    size = next(human_size(entry.full_gb * 1e9) for entry in catalog.entries() if entry.repo == catalog.STARTER)
    say(
        f"No model is installed. Downloading a small one, {short_name(catalog.STARTER)} ({size}). "
        "`localchat search` lists better ones."
    )
    return pull(catalog.STARTER, report)
