"""The rows that a reply is shown as."""

import io

from rich.console import Console

from localchat.cli.markdown_elements import ReplyMarkdown
from localchat.tui.render.markdown import StreamedMarkdown
from localchat.tui.render.streaming import StreamParser


def in_app(text, width=80):
    return [line.text.rstrip() for line in StreamedMarkdown().lines(text, width)]


def in_ask(text, width=80):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    final, unfinished = StreamParser().feed(text)
    for chunk in (*final, unfinished):
        console.print(ReplyMarkdown(chunk))
    return [row.rstrip() for row in console.file.getvalue().strip("\n").split("\n")]


def squeezed(text):
    return "".join("".join(text).split())
