"""Options that several commands share. One for a setting has that setting's name, and is None when not given."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from localchat.messages import Device, Truncation

F = TypeVar("F", bound=Callable[..., Any])

model_option = click.option(
    "-m", "--model", help="A catalog name, Hugging Face id, folder or .gguf file. Add :QUANT to pick a variant."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", type=click.Choice(get_args(Device)), help="Where the model runs.")
window_option = click.option("--window", type=int, metavar="N", help="The context window, in tokens.")
threads_option = click.option("--threads", type=int, metavar="N", help="The number of CPU threads.")
truncation_option = click.option(
    "--truncation", type=click.Choice(get_args(Truncation)), help="How to cut a prompt that exceeds the context window."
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
    click.option("-s", "--system", help="The system prompt."),
    click.option("-p", "--preset", help="Use a preset from config.toml."),
    click.option("--max-tokens", type=int, metavar="N", help="End the reply after this many tokens."),
    click.option("--think/--no-think", default=None, help="Let a reasoning model think first."),
    click.option("--seed", type=int, help="The random seed, to make sampling repeatable."),
    click.option("--temperature", type=float, help="Sampling temperature. 0 always picks the likeliest token."),
)
