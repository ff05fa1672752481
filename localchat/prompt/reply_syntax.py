"""How a model sets its reasoning and its answer apart, derived from what its template writes around them."""

import re
from typing import Any, NamedTuple

from localchat.messages import Message
from localchat.prompt.markers import ANY, TAG, shared_end, shared_start, starts_of, without_end, without_start
from localchat.prompt.probe import ANSWER, ARGUMENTS, THOUGHT, THOUGHT_FIELDS, TOOL, TemplateProbe, calling
from localchat.prompt.template import ChatTemplate

_TEXT_PART = {"type": "text", "text": ANSWER}
_THOUGHTFUL_ANSWERS: tuple[dict[str, Any], ...] = (
    THOUGHT_FIELDS,
    {"content": [{"type": "thinking", "thinking": THOUGHT}, _TEXT_PART]},
    {"content": {"blocks": [{"type": "thoughts", "text": THOUGHT}, {"type": "response", "text": ANSWER}]}},
)
# Tags that a template names in its instructions, or strips from a past reply, but never writes itself.
_NAMED_THOUGHT = re.compile(r"(<|\[)/([\w:]*(?:think|thought)(?:ing)?[>\]])", re.IGNORECASE)
_NAMED_ANSWER = re.compile(r"(<(response|answer)>)[ .]*(</\2>)")


class ReplySyntax(NamedTuple):
    """A reply is `thought_opener REASONING thought_closer bridge ANSWER answer_closer`, or starts at `answer_opener`.

    In gpt-oss, reasoning stands between `<|channel|>analysis<|message|>` and `<|end|>`. An answer opens with
    `<|channel|>final<|message|>`, and the bridge is `<|start|>assistant` and then that.
    """

    thought_opener: str = "<think>\n"
    thought_closer: str = "\n</think>"
    bridge: str = "\n\n"
    answer_opener: str = ""
    answer_closer: str = ""
    reasons: bool = False  # the template knows of reasoning; otherwise these tags are only the most likely ones

    @property
    def header(self) -> tuple[str, str] | None:
        """The start and the end that both openers share, where each part of a reply has a header, as in gpt-oss."""
        start = shared_start(self.thought_opener, self.answer_opener)
        end = shared_end(self.thought_opener, self.answer_opener)
        return (start, end) if start and TAG.fullmatch(end.strip()) else None

    @property
    def thought_openers(self) -> list[str]:
        """A header may have more fields than the template shows."""
        if not self.header:
            return [self.thought_opener]
        start, end = self.header
        return [ANY.join([start, self.thought_opener.removeprefix(start).removesuffix(end), end])]

    @property
    def answer_closers(self) -> list[str]:
        """Where each part has a header, one closer may serve for all."""
        return [*starts_of(self.answer_closer), *([self.thought_closer] if self.header else [])]

    @property
    def fillers(self) -> list[str]:
        """What may stand between the parts of a reply."""
        headers = [ANY.join(self.header)] if self.header else []
        stray = [self.thought_closer] if self.reasons else []
        return [self.bridge, without_end(self.bridge, self.answer_opener), self.answer_opener, *headers, *stray]

    def opens_thought(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.thought_opener.strip())

    def closes_thought(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.thought_closer.strip())

    def so_far(self, prompt: str, reasoning: str, answer: str) -> str:
        """What the model wrote after `prompt`, for an unfinished reply to be parsed as these."""
        is_open = self.opens_thought(prompt)
        if not reasoning and not (is_open and answer):
            return answer and self.answer_opener + answer
        opener = self.thought_opener
        if is_open:
            opener = "" if prompt[-1].isspace() else opener.removeprefix(opener.rstrip())
        closer = self.thought_closer.lstrip() if reasoning[-1:].isspace() else self.thought_closer
        return opener + reasoning + (answer and closer + self.bridge + answer)

    def after_thought(self, start: str) -> str:
        """The start of a turn without the empty reasoning that some templates put there."""
        return start.split(self.thought_closer.strip(), 1)[-1].replace(self.thought_opener.strip(), "", 1)


def derive_reply_syntax(template: ChatTemplate, think: bool) -> ReplySyntax:
    """`think` matters because it decides how much of the reply's start the prompt already has."""
    syntax, probe = _shown_reasoning(template) or _named_reasoning(template.source), TemplateProbe(template, think)
    before, found, _ = probe.turn(Message("assistant", ANSWER)).partition(ANSWER)
    opener = syntax.after_thought(probe.written(before)) if found else ""
    if opener.strip() or syntax.bridge.strip():
        bridge, closer = syntax.bridge if syntax.bridge.strip() else opener, probe.until_end_token(probe.ending)
        closer = closer if TAG.match(closer.lstrip()) else ""  # or it could not be told from the answer
        return syntax._replace(bridge=bridge, answer_opener=opener, answer_closer=closer)
    if think and (named := _NAMED_ANSWER.search(probe.whole(generation_prompt=True))):
        return syntax._replace(bridge=named[1], answer_opener=named[1], answer_closer=named[3])
    return syntax


def _shown_reasoning(template: ChatTemplate) -> ReplySyntax | None:
    """From a past turn, if the template writes its reasoning out."""
    probe = TemplateProbe(template, think=True)
    for fields in _THOUGHTFUL_ANSWERS:
        if syntax := _around_thought(probe, probe.turn(Message("assistant", ANSWER), fields), ANSWER):
            return syntax
    probe = TemplateProbe(template, think=True, tools=[TOOL])  # some keep only the reasoning that led to a call
    syntax = _around_thought(probe, probe.turn(calling(ARGUMENTS), THOUGHT_FIELDS), TOOL.name)
    return syntax and syntax._replace(bridge="")


def _around_thought(probe: TemplateProbe, turn: str, following: str) -> ReplySyntax | None:
    """The first tag after the reasoning closes it. The bridge goes on from there to `following`."""
    before, _, rest = turn.partition(THOUGHT)
    between, found, _ = rest.partition(following)
    tag = TAG.search(between)
    if not found or not tag:
        return None
    closer, bridge = between[: tag.end()], between[tag.end() :]
    opener = probe.written(before)
    if not opener.strip():  # the prompt has opened it, so take the last tag that does not also lead to the answer
        tails = (before[tag.start() :] for tag in reversed(list(TAG.finditer(before))))
        own = next((tail for tail in tails if not between.rstrip().endswith(tail.strip())), "")
        opener = without_start(probe.prompt, before).lstrip() or own
    label = TAG.sub("", opener, count=1)
    if label.strip() and bridge.startswith(label):  # <|open|>think<|sep|> is closed by <|close|>think<|sep|>
        closer, bridge = closer + label, bridge.removeprefix(label)
    return ReplySyntax(opener, closer, bridge, reasons=True) if opener else None


def _named_reasoning(source: str) -> ReplySyntax:
    """From the template's source, if it drops past reasoning."""
    if "</think>" not in source and (closer := _NAMED_THOUGHT.search(source)):
        return ReplySyntax(f"{closer[1]}{closer[2]}\n", f"\n{closer[0]}", reasons=True)
    return ReplySyntax(reasons="</think>" in source)
