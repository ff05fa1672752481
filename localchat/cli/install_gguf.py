"""`install-gguf`: llama.cpp, in the best build that works on this machine."""

import click

from localchat import client, hardware
from localchat.backends.builds import INSTALL_GGUF, WITHOUT_MTMD
from localchat.cli.terminal import StatusLine, say
from localchat.install import choice


@click.command("install-gguf")
@click.argument("kind", type=click.Choice(list(choice.KINDS), case_sensitive=False), required=False)
@click.option("--compile", "compiled", is_flag=True, help="Compile it here, and take no prebuilt wheel.")
@click.option("--replace", is_flag=True, help="The installed build crashes: take another, even if it passes its check.")
@click.option(
    "--index",
    metavar="URL",
    envvar="LOCALCHAT_GGUF_INDEX",
    default=choice.MAKERS_INDEX,
    help="A mirror of llama-cpp-python's index of prebuilt wheels.",
)
def install_gguf(kind: str | None, compiled: bool, replace: bool, index: str) -> None:
    """Install llama.cpp, for GGUF models, in the best build that works here.

    Each build is checked by running it, from the GPU's down to the CPU's. Name a kind to try only that one.
    """
    from localchat.install.installer import install_best

    gpu, tools = hardware.find_gpu(), choice.find_toolchain()
    choices = choice.of_kind(kind, tools) if kind else choice.candidates(gpu, tools)
    choices = [each for each in choices if not (compiled and each.wheel)]
    with StatusLine() as status:
        build = install_best(choices, index, status.show, keep=not (kind or compiled), crashed=replace)
    on_gpu = build.devices != ["cpu"]
    say(f"llama.cpp {build.version} runs GGUF models on the {(gpu.name if gpu else 'GPU') if on_gpu else 'CPU'}.")
    if gpu and not on_gpu and not kind:
        say(f"The {gpu.name} sits idle. {choice.what_it_needs(gpu, tools)} Then run `{INSTALL_GGUF}` again.")
    if build.lacks_mtmd:
        say(f"{WITHOUT_MTMD} `{INSTALL_GGUF}` tries other builds, unless CMAKE_ARGS turns LLAVA_BUILD off.")
    if build.lacks_avx2:
        say(f"{choice.WITHOUT_AVX2}\n  {choice.command_for_avx2(build.devices[0], tools)}")
    if (service := client.status()) and service.models:
        say("Models that are loaded keep the old build until you run `localchat stop`.")
