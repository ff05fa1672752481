"""Finds the model that a command should use, and gets one if there is none."""

from typing import TYPE_CHECKING

import click

from localchat.cli.streams import interactive
from localchat.cli.terminal import StatusLine, say
from localchat.config import load_settings
from localchat.errors import ModelNotFoundError
from localchat.messages import ModelSpec
from localchat.models import catalog
from localchat.models.names import parse
from localchat.models.resolve import is_on_hub, resolve

if TYPE_CHECKING:
    from localchat.models.plan import Plan


def model_to_use(name: str | None) -> ModelSpec:
    """Only a first run downloads without asking, and only the starter model."""
    try:
        return resolve(name)
    except ModelNotFoundError:
        name = name or load_settings().model
        if name and not (interactive() and not name.startswith("@") and is_on_hub(parse(name))):
            raise
    from localchat.cli.pull import offer_draft, tell_result
    from localchat.models import pull

    with StatusLine() as status:
        if name:
            say(f"{name} is not installed.")
            model = pull.pull(name, status.show, agree=_confirm_install)
        elif interactive():
            say("No model is installed yet. Looking for the best one for this machine.")
            model = pull.pull_recommended(status.show, agree=_confirm_install)
        else:
            say(f"No model is installed. Downloading a small one, {catalog.STARTER}.")
            say("`localchat search` lists better ones.")
            model = pull.pull(catalog.STARTER, status.show)
    tell_result(model, may_ask=False)
    offer_draft(model, may_ask=interactive())
    return model.spec


def _confirm_install(_plan: "Plan") -> bool:
    return click.confirm("Install it?", default=True, err=True)
