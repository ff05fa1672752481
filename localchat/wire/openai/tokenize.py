"""/tokenize, in vLLM's shape. llama.cpp's `content` is taken too."""

from localchat.engine.protocol import Work
from localchat.errors import UsageError
from localchat.messages import Tokens
from localchat.wire.base import Json, Translation
from localchat.wire.openai.chat import ChatBody


class TokenizeBody(ChatBody, frozen=True, kw_only=True):
    prompt: str | None = None
    content: str | None = None


class Tokenization(Translation[TokenizeBody]):
    body_type = TokenizeBody

    def read(self) -> list[Work]:
        body = self.body
        prompt = body.content if body.prompt is None else body.prompt
        if (prompt is None) == (body.messages is None):
            raise UsageError("Send either `prompt` or `messages`.")
        return self.tokenization(**body.prompt_fields()) if prompt is None else self.tokenization(prompt=prompt)

    def whole(self) -> Json:
        tokens = self.answers[0].last(Tokens)
        return {"tokens": tokens.ids, "count": len(tokens.ids), "max_model_len": tokens.window}
