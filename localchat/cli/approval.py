"""Tool calls as `ask` shows them, and its question before one runs."""

import json
import shlex

import click

from localchat.cli.streams import drop_typeahead, interactive
from localchat.cli.terminal import say
from localchat.session.call_events import Answer, ApprovalWanted, CallEnded, CallStarted
from localchat.session.tool_calls import argument_lines
from localchat.text import plural, tool_label

_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "a": "always", "always": "always"}
_LINE_CHARS = 160


def ask_approval(call: ApprovalWanted) -> Answer:
    """Anything but a yes is a no, as is having no terminal to ask on."""
    label = _one_line(tool_label(call.server, call.name))
    if not interactive():
        say(f"Denied {label}, as there is no terminal to ask on. To let it run, add: --allow {shlex.quote(label)}")
        return "no"
    drop_typeahead()
    say("\n".join([f"The model wants to call {label}", *(f"  {line}" for line in argument_lines(call.arguments))]))
    if call.host:
        say(f"The result will be sent to {call.host}.")
    question = "Run it? [y] once, [a] always, [N] no"
    return _ANSWERS.get(click.prompt(question, "", show_default=False, err=True).strip().lower(), "no")


def describe_call(call: CallStarted) -> str:
    return _one_line(f"→ {tool_label(call.server, call.name)} {json.dumps(call.arguments, ensure_ascii=False)}")


def describe_result(call: CallEnded) -> str:
    label = tool_label(call.server, call.name)
    if call.status == "done":
        return _one_line(f"← {plural(len(call.result), 'character')}: {call.result}")
    return _one_line(
        f"← {label} failed: {call.result.removeprefix('Error: ')}"
        if call.status == "failed"
        else f"← {label} was not run"
    )


def _one_line(text: str) -> str:
    line = " ".join(text[: 20 * _LINE_CHARS].split())
    return line if len(line) <= _LINE_CHARS else f"{line[: _LINE_CHARS - 1]}…"
