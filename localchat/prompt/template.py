"""A model's own chat template, run in Jinja's sandbox."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
from msgspec import structs

from localchat.errors import ModelError, UsageError
from localchat.messages import Message, Tool
from localchat.prompt.tokenizer import Tokenizer


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self.source = source
        self._tokenizer = tokenizer
        try:
            self._template = _Sandbox().from_string(source)
        except (jinja2.TemplateError, RecursionError) as error:
            raise ModelError(
                f"The model's chat template is broken: {error}.", "Use another copy of the model."
            ) from None

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        think: bool = False,
        now: datetime | None = None,
        generation_prompt: bool = True,
    ) -> str:
        """The prompt, for Tokenizer.encode_prompt. Any system prompt must be one message, the first."""
        text = self._render(self._reshape(list(messages)), tools, think, now, generation_prompt)
        bos = self._tokenizer.bos
        return bos + text if self._tokenizer.adds_bos and not text.startswith(bos) else text

    def _reshape(self, messages: list[Message]) -> list[Message]:
        """Merge what the template would refuse or lose."""
        if messages and messages[0].role == "system" and not self._supports_system:
            system = Message("user", messages.pop(0).content)
            messages[:1] = [_join(system, messages[0])] if _roles(messages[:1]) == ["user"] else [system, *messages[:1]]
        if self._supports_any_order:
            return messages
        merged: list[Message] = []
        for message in messages:
            if message.role == "assistant" and _roles(merged) in ([], ["system"]):
                merged.append(Message("user"))
            if merged and message.role == merged[-1].role != "tool":
                merged[-1] = _join(merged[-1], message)
            else:
                merged.append(message)
        return merged

    @cached_property
    def _supports_system(self) -> bool:
        return self._renders_all(Message("system", "first probe"), Message("user", "second probe"))

    @cached_property
    def _supports_any_order(self) -> bool:
        return self._renders_all(Message("user", "first probe"), Message("user", "second probe"))

    def _renders_all(self, *messages: Message) -> bool:
        try:
            text = self._render(messages, (), False, None, True)
        except UsageError:
            return False
        return all(message.content in text for message in messages)

    def _render(
        self, messages: Sequence[Message], tools: Sequence[Tool], think: bool, now: datetime | None, prompt: bool
    ) -> str:
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        described = [{"type": "function", "function": structs.asdict(tool)} for tool in tools]
        try:
            return self._template.render(
                messages=self._escape([_as_dict(message, names) for message in messages]),
                tools=self._escape(described) or None,
                add_generation_prompt=prompt,
                enable_thinking=think,
                thinking=think,
                bos_token=self._tokenizer.bos,
                eos_token=self._tokenizer.eos,
                strftime_now=(now or datetime.now()).strftime,
                raise_exception=_raise,
            )
        except jinja2.exceptions.SecurityError as error:
            raise ModelError(
                f"The model's chat template tried something that the sandbox forbids ({error}).",
                "Do not trust this file: get the model from its publisher.",
            ) from None
        except Exception as error:  # a template is a program, and can raise anything
            raise UsageError(f"The model's chat template refused these messages: {error}") from None

    def _escape(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._tokenizer.escape(value)
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        return [self._escape(item) for item in value] if isinstance(value, list) else value


def _roles(messages: Sequence[Message]) -> list[str]:
    return [message.role for message in messages[:2]]


def _join(first: Message, second: Message) -> Message:
    content = "\n\n".join(text for text in (first.content, second.content) if text)
    return Message(second.role, content, first.tool_calls + second.tool_calls)


def _as_dict(message: Message, call_names: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_object(call.arguments)},
            }
            for call in message.tool_calls
        ]
    if message.role == "tool":
        fields |= {"tool_call_id": message.tool_call_id, "name": call_names.get(message.tool_call_id, "")}
    return fields


def arguments_object(arguments: str) -> dict[str, Any]:
    """Templates want a dict, even of arguments that a model once wrote badly."""
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        value = arguments
    return value if isinstance(value, dict) else {"input": value}


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys, unlike the one that models were trained with."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks assistant text for training; here it only has to render."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag])
        self.filters["tojson"] = _to_json

    def unsafe_undefined(self, obj: Any, attribute: str) -> jinja2.Undefined:
        if attribute.startswith("_"):  # by default, only a use of the result is refused
            raise jinja2.exceptions.SecurityError(f"access to {attribute!r}")
        return super().unsafe_undefined(obj, attribute)
