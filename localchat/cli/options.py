"""Options that several commands share. One for a setting has that setting's name, and is None when not given."""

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


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """The help lists them in this order."""

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


load_options = together(device_option, window_option, threads_option)
reply_options = together(
    click.option("-s", "--system", help="The system text."),
    click.option("-p", "--preset", help="A preset from config.toml."),
    click.option("--max-tokens", type=int, metavar="N", help="The longest reply."),
    click.option("--think/--no-think", default=None, help="Let a reasoning model think first."),
    click.option("--seed", type=int, help="Makes sampling repeatable."),
    click.option("--temperature", type=float, help="0 always takes the likeliest token."),
)
