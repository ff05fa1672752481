"""Shows one turn's events: the answer on stdout, and all else on stderr."""

import sys
from typing import TYPE_CHECKING, Self

from localchat.cli.sources import describe_sources
from localchat.cli.streams import is_screen
from localchat.cli.terminal import StatusLine, print_json, say
from localchat.messages import Context, Done, Notice, Progress, Reasoning, Text, ToolCallText
from localchat.session.call_events import ApprovalWanted, CallEnded, CallEvent, CallStarted
from localchat.session.turn import Accepted, TurnEvent
from localchat.text import plural, printable, tool_label

if TYPE_CHECKING:
    from localchat.cli.markdown import LiveMarkdown


class AnswerView:
    def __init__(self, as_json: bool, verbose: bool, prints_text: bool) -> None:
        self._as_json, self._verbose, self._prints_text = as_json, verbose, prints_text
        self._calls: list[CallEnded] = []
        self._is_new_reply = True  # it has no text or reasoning yet
        self._question_index = 0
        self._status = StatusLine(verbose)
        self._texts: list[str] = []  # of the replies that have ended
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._done: Done | None = None
        self._cut_notice = ""
        self._open_line = False
        self._markdown: LiveMarkdown | None = None
        self._rendered, self._shows_reasoning = is_screen(sys.stdout), is_screen(sys.stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        if self._done and self._verbose:
            say(_describe(self._done))

    def show(self, event: TurnEvent) -> None:
        match event:
            case Accepted(_, index, warnings):
                self._question_index = index
                for warning in warnings:
                    self._notice(warning)
            case Text(text):
                if not self._text:
                    self._end_output_block()
                self._add_text(text)
            case Reasoning(text):
                self._reasoning.append(text)
                self._is_new_reply = False
                if self._shows_reasoning:
                    self._status.clear()
                    print(f"\x1b[2m{printable(text)}\x1b[0m", end="", file=sys.stderr, flush=True)
                    self._open_line = True
            case Progress() if self._is_new_reply:
                self._status.show(event)
            case ToolCallText() if self._is_new_reply:
                self._status.show(Progress("writing a tool call"))
            case ApprovalWanted() | CallStarted() | CallEnded():
                self._show_call(event)
            case Notice(text) if self._verbose or not event.detail:
                self._notice(text)
            case Context() if event.cut and event.describe() != self._cut_notice:
                self._cut_notice = event.describe()
                question_was_cut = self._question_index in event.shortened
                self._notice(self._cut_notice + " Add --read-all to process all of it, in parts." * question_was_cut)
            case Done():
                self._end()
                self._done = event

    def finish(self) -> None:
        """Once the turn has ended. If its last reply failed, there is nothing to add."""
        if self._done and self._as_json:
            print_json(self._summary(self._done))
        elif self._done and self._done.context.sources:
            say(describe_sources(self._done.context.sources))

    def _show_call(self, event: CallEvent) -> None:
        from localchat.cli.approval import ask_approval, describe_call, describe_result

        self._end_output_block()
        match event:
            case ApprovalWanted():
                event.answer.set_result(ask_approval(event))
            case CallStarted() if self._verbose or sys.stderr.isatty():
                say(describe_call(event))
                self._status.show(Progress(f"running {tool_label(event.server, event.name)}"))
            case CallEnded():
                self._calls.append(event)
                self._done = None  # another reply follows
                if self._verbose or sys.stderr.isatty() or event.status == "failed":
                    say(describe_result(event))

    def _add_text(self, text: str) -> None:
        self._is_new_reply = False
        self._text.append(text)
        if self._prints_text:
            self._write_answer(printable(text))

    def _end(self) -> None:
        """End a reply's last line, once."""
        self._end_output_block()
        if self._text and self._prints_text and not (self._markdown or self._text[-1].endswith("\n")):
            print(flush=True)
        self._texts += ["".join(self._text)] * bool(self._text)
        self._text, self._is_new_reply = [], True

    def _summary(self, done: Done) -> dict[str, object]:
        from localchat.wire.openai.chunks import write_usage

        return {
            "text": "\n".join(self._texts),
            **({"reasoning": "".join(self._reasoning)} if self._reasoning else {}),
            "finish_reason": done.finish_reason,
            "usage": write_usage(done.usage),
            **({"looped": True} if done.looped else {}),
            "context": done.context.summary(),
            "sources": [source.summary() for source in done.context.sources],
            "tool_calls": self._calls,
            "timings": done.timings,
            "engine": done.engine,
        }

    def _write_answer(self, text: str) -> None:
        if self._rendered and self._markdown is None:
            from localchat.cli.markdown import LiveMarkdown

            self._markdown = LiveMarkdown()
        if self._markdown:
            self._markdown.write(text)
        else:
            print(text, end="", flush=True)

    def _notice(self, text: str) -> None:
        self._end_output_block()
        say(text)

    def _end_output_block(self) -> None:
        self._status.clear()
        if self._markdown:
            self._markdown.end_block()
        if self._open_line:
            self._open_line = False
            say("")


def _describe(done: Done) -> str:
    """What ran, how long each part took, and why."""
    engine, usage, timings = done.engine, done.usage, done.timings
    prompt = f"{plural(usage.prompt_tokens, 'token')} ({usage.cached_tokens:,} cached)"
    reply = plural(usage.completion_tokens, "token")
    rows = {
        "model": f"{engine.model}, {engine.backend} on {engine.device}",
        "kernels": engine.kernels if engine.backend != "remote" else "",
        "draft": engine.draft_model,
        "load": f"{timings.load_s:.2f} s" if timings.load_s else "",
        "prompt": f"{prompt} in {timings.prompt_s:.2f} s, {timings.prompt_tok_s:,.1f} tok/s",
        "reply": f"{reply} in {timings.reply_s:.2f} s, {timings.reply_tok_s:,.1f} tok/s",
        "window": plural(done.context.window, "token"),
        "why": "; ".join(timings.why),
    }
    return "\n".join(f"{name:<9}{text}" for name, text in rows.items() if text)
