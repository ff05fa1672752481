"""Options that several commands share. Each is None when not given, and is named as its setting is."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from localchat.messages import Device, Truncation

F = TypeVar("F", bound=Callable[..., Any])

model_option = click.option("-m", "--model", help="A catalog name, Hugging Face id, folder or .gguf file, with :QUANT.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", type=click.Choice(get_args(Device)), help="Where the model runs.")
window_option = click.option("--window", type=int, metavar="N", help="Tokens that the model can see at once.")
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads.")
truncation_option = click.option(
    "--truncation", type=click.Choice(get_args(Truncation)), help="What to do with a prompt that is too long."
)


def load_options(command: F) -> F:
    return device_option(window_option(threads_option(command)))
