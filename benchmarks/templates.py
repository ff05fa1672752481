"""Counts the chat templates in a folder that localchat renders, and whose reasoning and tool calls it parses.

python benchmarks/templates.py FOLDER

No model runs. A reply is what the template itself writes for a finished turn, from where localchat's prompt ends to
the first end token. It is fed to the parser a byte at a time, with `<|tags|>` as control tokens. What each count is out
of depends only on the templates' text.
"""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

import jinja2.sandbox

from localchat.errors import LocalchatError
from localchat.messages import Message, Reasoning, Request, Text, Tool, ToolCall
from localchat.prompt.builder import Prompt, PromptBuilder
from localchat.prompt.prefix import common_prefix
from localchat.prompt.reply import ReplyParser
from localchat.prompt.tokenizer import Tokenizer

HAS_REASONING = re.compile(r"reasoning_content|[</|\[_]think|thought|\.thinking", re.IGNORECASE)
HAS_TOOLS = re.compile(r"\btools\b|tool_calls")
CONTROL = re.compile(
    r"<[|\uff5c][^<>\s]+>|<\w+\|>|</?s>|<seed:[be]os>|<end_of_\w+>|<SPECIAL_\d+>|<sep>|\[e~\[|</assistant>"
)
# A template does not say which tokens end a reply.
END = re.compile(
    r"</s>|<turn\|>|<sep>|<SPECIAL_12>|</assistant>|<\|(return|calls?|eot|tool_response|message_sep|role_end)\|?>|\[e~\["
    r"|.*(\beos|_eos|eo[tm]_id|im_end|end.of.(text|turn|sentence|msg)|end_sampling).*",
    re.IGNORECASE,
)
NAMED_CLOSER = re.compile(
    r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|<channel\|>|<\|END_THINKING\|>|\[BEGIN FINAL RESPONSE\]"
)
OPENERS = {"<channel|>": "<|channel>thought\n", "<|END_THINKING|>": "<|START_THINKING|>"}  # others lack only the slash

QUESTION, THOUGHT, ANSWER = "Is it wet in Bergen?", "They ask about rain.\nIt is 3 < 4 mm.", "Yes: **très** wet [1]."
TYPES = {"city": "string", "days": "integer", "hourly": "boolean", "note": "string", "units": "array"}
PROPERTIES = {key: {"type": kind, "description": f"The {key}."} for key, kind in TYPES.items()}
TOOL = Tool("get_weather", "Forecasts.", {"type": "object", "properties": PROPERTIES, "required": ["city"]})
CALLS: list[dict[str, Any]] = [
    {"city": "Tromsø", "days": 3, "hourly": True, "note": 'say "hi" {now}\n  twice', "units": ["mm", "°C"]},
    {"city": "1234"},
]
Reply = tuple[str, str, list[tuple[str, Any]]]  # reasoning, answer and calls


class ByteTokenizer(Tokenizer):
    bos, eos, adds_bos = "<s>", "</s>", False

    def __init__(self, source: str) -> None:
        spellings = sorted({self.bos, self.eos, *CONTROL.findall(source)})
        self.controls = {text: 256 + number for number, text in enumerate(spellings)}
        self.end_tokens = frozenset(token for text, token in self.controls.items() if END.fullmatch(text))
        self._pieces = [bytes([byte]) for byte in range(256)] + [text.encode() for text in spellings]
        self.size = len(self._pieces)

    def piece(self, token: int) -> bytes:
        return self._pieces[token]

    def _encode(self, text: str, controls: bool) -> list[int]:
        parts = self.split_controls(text) if controls else [text]
        return [token for part in parts for token in ([part] if isinstance(part, int) else part.encode())]


class SurveyedTemplate:
    """Each check returns what is wrong, or nothing."""

    def __init__(self, source: str) -> None:
        self.source, self.tokenizer = source, ByteTokenizer(source)
        self.builder = PromptBuilder(self.tokenizer, source, 1 << 20)

    def check_chat(self) -> str:
        chat = (
            Message("system", "Be brief."),
            Message("user", "Hi."),
            Message("assistant", ANSWER),
            Message("user", QUESTION),
        )
        text = self._text(self.builder.build(Request(chat)).tokens)
        return "" if all(message.content in text for message in chat) else "a message is lost"

    def check_reasoning(self) -> str:
        return self._check_answer(ANSWER) or self._check_answer("4")  # a parser may still hold a short one at the end

    def _check_answer(self, answer: str) -> str:
        turn = next((turn for turn in self._thoughtful_turns({"content": answer}, ()) if THOUGHT in turn), "")
        if turn:
            return self._compare(turn, (), True, (THOUGHT, answer, []))
        # It drops past reasoning. So write a reply with the tags that it names.
        if not (closer := NAMED_CLOSER.search(self.source)):
            return "the template neither writes reasoning nor names its tags"
        opener = OPENERS.get(closer[0], closer[0].replace("/", ""))
        prompt = self._prompt((), True)
        opening = prompt if opener in prompt[-30:] or opener == closer[0] else prompt + opener
        return self._compare(f"{opening}{THOUGHT}{closer[0]}{answer}", (), True, (THOUGHT, answer, []))

    def check_calls(self) -> str:
        plain = self._turn({"content": "4"}, (TOOL,), False)
        is_answer = "<think>" not in plain or "</think>" in plain
        if is_answer and (problem := self._compare(plain, (TOOL,), False, ("", "4", []))):
            return f"an answer beside the offer of tools: {problem}"
        for wanted in (CALLS, CALLS[:1]):  # some take only one a message
            calls = [
                {"id": f"call{number:05}", "type": "function", "function": {"name": TOOL.name, "arguments": arguments}}
                for number, arguments in enumerate(wanted)
            ]
            message, named = {"content": "", "tool_calls": calls}, [(TOOL.name, arguments) for arguments in wanted]
            if wanted[-1]["city"] not in (turn := self._turn(message, (TOOL,), False)):
                continue
            for thoughtful in self._thoughtful_turns(message, (TOOL,)):
                if THOUGHT in thoughtful and (
                    problem := self._compare(thoughtful, (TOOL,), True, (THOUGHT, "", named))
                ):
                    return f"after reasoning: {problem}"
            return self._compare(turn, (TOOL,), False, ("", "", named))
        # It drops past calls. So follow its instructions, if they are the usual ones.
        if not re.search(r'<tool_call>(\\n|\s)*\{\\?"name', self.source):
            return "the template neither writes a call nor shows one in its instructions"
        call = json.dumps({"name": TOOL.name, "arguments": CALLS[0]})
        turn = f"{self._prompt((TOOL,), False)}<tool_call>\n{call}\n</tool_call>"
        return self._compare(turn, (TOOL,), False, ("", "", [(TOOL.name, CALLS[0])]))

    def check_continuing(self) -> str:
        """A reply that the template writes is cut in its reasoning and in its answer, and then continued."""
        turn = next((turn for turn in self._thoughtful_turns({"content": ANSWER}, ()) if THOUGHT in turn), "")
        think, turn = bool(turn), turn or self._turn({"content": ANSWER}, (), False)
        if ANSWER not in turn:
            return "the template writes no answer to compare with"
        reply, question = self._reply(turn, self._prompt((), think)), Message("user", QUESTION)
        cuts = [(Message("assistant", ANSWER[:5], reasoning=THOUGHT * think), ANSWER[:5], ("", ANSWER[5:], []))]
        cuts += [(Message("assistant", reasoning=THOUGHT[:4]), THOUGHT[:4], (THOUGHT[5:], ANSWER, []))] * think
        for message, last, wanted in cuts:
            prompt = self.builder.build(Request((question, message), think=think, continue_final_message=True))
            before, _, rest = reply.partition(last)
            written, live = self._text(prompt.tokens).rpartition(QUESTION)[2], self._prompt((), think) + before + last
            if not written.endswith(last) or "".join(written.split()) != "".join(live.split()):
                return f"the prompt ends in {written!r}, not {live!r}"
            if (parsed := self._parse(prompt, rest)) != wanted:
                return f"parsed as {parsed}"
        return ""

    def check_reasoning_between_steps(self) -> str:
        call = ToolCall("call00000", TOOL.name, json.dumps(CALLS[1]))
        result = Message("tool", "Wet.", tool_call_id=call.id)
        question = Message("user", QUESTION)

        def count(text: str, *later: Message) -> int:
            chat = (question, Message("assistant", text, (call,), reasoning=THOUGHT), result, *later)
            return self._text(self.builder.build(Request(chat, tools=(TOOL,), think=True)).tokens).count(THOUGHT)

        if count("", Message("assistant", ANSWER), question) or count("One moment.") > 1:
            return "it is there twice, or in a later turn"
        return "" if count("") == 1 else "it is left out"

    def _compare(self, turn: str, tools: tuple[Tool, ...], think: bool, wanted: Reply) -> str:
        prompt = self.builder.build(Request((Message("user", QUESTION),), tools=tools, think=think))
        parsed = self._parse(prompt, self._reply(turn, self._prompt(tools, think)))
        return "" if parsed == wanted else f"parsed as {parsed}"

    def _parse(self, prompt: Prompt, reply: str) -> Reply:
        parser, parts = ReplyParser(self.tokenizer, prompt.reply_format), []
        for token in self.tokenizer.encode_prompt(reply):
            if token in self.tokenizer.end_tokens:
                break
            parts += parser.feed(token)
        parts += parser.finish()
        thought, answer = ("".join(p.text for p in parts if isinstance(p, kind)).strip() for kind in (Reasoning, Text))
        calls = [(part.name, json.loads(part.arguments)) for part in parts if isinstance(part, ToolCall)]
        return thought, answer, calls

    def _reply(self, turn: str, prompt: str) -> str:
        """What the model would write after `prompt`, for the turn to come out so."""
        words, prompt_words = (re.findall(r"\s*(?:<[^<>\s]+>|\w+|\S)", text) for text in (turn, prompt))
        shared = common_prefix([word.strip() for word in words], [word.strip() for word in prompt_words])
        reply, unmatched = "".join(words[shared:]), "".join(prompt_words[shared:])
        # The prompt may open reasoning that the finished turn does not show.
        closer = NAMED_CLOSER.search(self.source)
        is_open = (
            re.search(r"think>$|THINKING\|>$|steps:$", unmatched) and closer and closer[0] not in unmatched + reply
        )
        return closer[0] + reply if closer and is_open else reply

    def _prompt(self, tools: tuple[Tool, ...], think: bool) -> str:
        request = Request((Message("user", QUESTION),), tools=tools, think=think)
        return self._text(self.builder.build(request).tokens).rpartition(QUESTION)[2]

    def _text(self, tokens: list[int]) -> str:
        return b"".join(map(self.tokenizer.piece, tokens)).decode()

    def _thoughtful_turns(self, message: dict[str, Any], tools: tuple[Tool, ...]) -> list[str]:
        forms: list[dict[str, Any]] = [
            {key: THOUGHT} for key in ("reasoning_content", "reasoning", "thinking", "tool_plan")
        ]
        if not tools:
            forms.append(
                {"content": [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": message["content"]}]}
            )
            forms.append(
                {
                    "content": {
                        "blocks": [
                            {"type": "thoughts", "text": THOUGHT},
                            {"type": "response", "text": message["content"]},
                        ]
                    }
                }
            )
        return [self._turn(message | form, tools, True) for form in forms]

    def _turn(self, message: dict[str, Any], tools: tuple[Tool, ...], think: bool) -> str:
        """All after the question, rendered without localchat. Empty if the template refuses the message."""
        sandbox = jinja2.sandbox.SandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(
            value, default=list, **{"ensure_ascii": False} | options
        )
        template = sandbox.from_string(re.sub(r"(\{%-?\s*(?:end)?)generation\b", r"\1with", self.source))
        described = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in tools
        ]
        variables = {
            "tools": described or None,
            "enable_thinking": think,
            "thinking": think,
            "bos_token": "<s>",
            "eos_token": "</s>",
            "strftime_now": datetime.now().strftime,
            "functions": "",
            "datetime": "",
        }
        as_strings = [
            call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ]
        for calls, blank in product(({}, {"tool_calls": as_strings}), ({}, {"reasoning_content": ""})):
            chat = [{"role": "user", "content": QUESTION}, {"role": "assistant"} | blank | message | calls]
            with suppress(Exception):  # a template can raise anything
                return template.render(variables, messages=chat).rpartition(QUESTION)[2]
        return ""


def count(title: str, sources: dict[str, str], check: Callable[[SurveyedTemplate], str]) -> None:
    problems = {}
    for name, source in sources.items():
        try:
            problems[name] = check(SurveyedTemplate(source))
        except LocalchatError as error:
            problems[name] = error.cause
    print(f"{title}: {sum(not problem for problem in problems.values())} of {len(sources)}")
    for name, problem in problems.items():
        if problem:
            print(f"  {name}: {problem[:200]}")


def main(folder: Path) -> None:
    sources = {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.jinja"))}
    if not sources:
        sys.exit(f"There are no .jinja files in {folder}. Give a folder of chat templates.")
    count("Chats rendered", sources, SurveyedTemplate.check_chat)
    reasoning = {name: source for name, source in sources.items() if HAS_REASONING.search(source)}
    count("Reasoning split off", reasoning, SurveyedTemplate.check_reasoning)
    tools = {name: source for name, source in sources.items() if HAS_TOOLS.search(source)}
    count("Tool calls parsed", tools, SurveyedTemplate.check_calls)
    count("Replies continued", sources, SurveyedTemplate.check_continuing)
    both = {name: source for name, source in tools.items() if name in reasoning}
    count("Reasoning passed back between tool steps", both, SurveyedTemplate.check_reasoning_between_steps)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
