"""For `strict_tools`: a reply is free until a call begins, and that call is then held to the tools' grammars.

Each tool has a grammar of its own, so that it is compiled once, and can neither break nor loosen another's. A call
starts in all of them, and its name rules out all but one.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b

import msgspec
import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from localchat.engine.call_grammar import Arguments, CallGrammar
from localchat.engine.grammar import GrammarCompiler, allowed_by_any
from localchat.engine.loosening import ANY_OBJECT, enforceable_rules
from localchat.errors import UsageError
from localchat.messages import Tool
from localchat.prompt.reply import OpenCall, ReplyFormat, ReplyParser
from localchat.prompt.tokenizer import Tokenizer
from localchat.prompt.tool_syntax import CallSyntax

_MAX_KEPT = 512  # grammars

Matchers = dict[CallSyntax, list[LLMatcher]]  # one for each tool, at the start of a call. Only copies are advanced


class ToolGrammars:
    """Compiles the tools of one model's requests, and keeps the latest. Safe on any thread."""

    def __init__(self, compiler: GrammarCompiler, tokenizer: Tokenizer) -> None:
        self._compiler, self._tokenizer = compiler, tokenizer
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[CallSyntax, bytes], LLMatcher] = OrderedDict()

    def matchers(self, reply: ReplyFormat, cancelled: threading.Event) -> Matchers:
        """New tools can take seconds, and need the stack of a `background` thread."""
        tools = {blake2b(msgspec.json.encode(tool)).digest(): tool for tool in reply.tools}
        keys = [(syntax, digest) for syntax in reply.calls for digest in tools]
        with self._lock:
            self._add({key[1]: tools[key[1]] for key in keys if key not in self._kept}, reply.calls, cancelled)
            for key in keys:
                self._kept.move_to_end(key)
            while len(self._kept) > max(_MAX_KEPT, len(keys)):
                self._kept.popitem(last=False)
            return {syntax: [self._kept[syntax, digest] for digest in tools] for syntax in reply.calls}

    def _add(self, tools: dict[bytes, Tool], syntaxes: Sequence[CallSyntax], cancelled: threading.Event) -> None:
        parts = {digest: Arguments.of(tool) for digest, tool in tools.items()}
        rules = iter(enforceable_rules([schema for each in parts.values() for schema in each.schemas], cancelled))
        for digest, arguments in parts.items():
            name, values = tools[digest].name, [next(rules) for _ in arguments.schemas]
            for syntax in syntaxes:
                grammar = CallGrammar(syntax, self._tokenizer)
                try:
                    matcher = self._compiler.matcher(grammar.lark(name, arguments, values))
                except UsageError:  # its arguments pass one by one, and are too much together
                    matcher = self._compiler.matcher(grammar.lark(name, Arguments(None, 0, []), [ANY_OBJECT]))
                self._kept[syntax, digest] = matcher


class LazyGrammar:
    """One reply's place in its calls. The parser says when one begins."""

    def __init__(self, matchers: Matchers, parser: ReplyParser, tokenizer: Tokenizer) -> None:
        self._matchers, self._parser, self._tokenizer = matchers, parser, tokenizer
        self._number = 0  # of the last call that was taken up
        self._live: list[LLMatcher] = []  # of the tools that the open call may still be to

    def allowed(self, vocab_size: int) -> NDArray[np.bool_] | None:
        """None while the reply is free. So is the rest of a call that llguidance gives up on."""
        if (call := self._parser.open_call()) is None:
            self._live = []
        elif call.number != self._number:
            tokens, matchers = self._started(call)
            self._number, self._live = call.number, [matcher.deep_copy() for matcher in matchers]
            self._advance(tokens)
        if not self._live:
            return None
        allowed = allowed_by_any(self._live, vocab_size)
        if any(matcher.is_error() for matcher in self._live):
            self._live = [matcher for matcher in self._live if not matcher.is_error()]
            return self.allowed(vocab_size)
        return allowed

    def admits(self, token: int) -> bool:
        """The token that completes an opener is drawn freely, and may go on with text that no call starts with."""
        if self._live or token in self._tokenizer.end_tokens:
            return True
        call = self._parser.after(token).open_call()
        return call is None or call.number == self._number or bool(self._started(call)[1])

    def accept(self, token: int) -> None:
        """Before the parser is fed it."""
        self._advance([token])

    def _started(self, call: OpenCall) -> tuple[list[int], list[LLMatcher]]:
        """The call so far, and the grammars that allow it."""
        tokens = self._tokenizer.encode_prompt(call.body)
        return tokens, [each for each in self._matchers[call.syntax] if each.validate_tokens(tokens) == len(tokens)]

    def _advance(self, tokens: list[int]) -> None:
        self._live = [matcher for matcher in self._live if matcher.try_consume_tokens(tokens) == len(tokens)]
        if any(matcher.is_accepting() for matcher in self._live):
            self._live = []
            self._parser.expect_end_of_call()
