"""An MCP tool's result, as the text and images of a message."""

import base64
from contextlib import suppress

import msgspec
from mcp import types

from localchat.documents.images import read_image
from localchat.errors import InputError
from localchat.messages import MAX_IMAGES, Image
from localchat.tools.base import ToolOutput


def read_result(result: types.CallToolResult, sees: bool) -> ToolOutput:
    if not result.content and result.structured_content is not None:
        return ToolOutput(msgspec.json.encode(result.structured_content).decode())
    lines: list[str] = []
    images: list[Image] = []
    size = 0
    for part in result.content:
        image = _image(part) if sees and len(images) < MAX_IMAGES else None
        lines.append("[Image]" if image else _text(part))
        size += len(lines[-1]) + 1
        if image:
            images.append(msgspec.structs.replace(image, at=size - 1))
    return ToolOutput("\n".join(lines), tuple(images))


def _image(part: types.ContentBlock) -> Image | None:
    match part:
        case types.ImageContent(data=data) | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data)):
            with suppress(ValueError, InputError):
                return read_image(base64.b64decode(data))
    return None


def _text(part: types.ContentBlock) -> str:
    match part:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{part.name}: {part.uri}"
        case types.EmbeddedResource():
            return f"[{part.resource.uri} is not text, and was left out]"
        case _:
            return f"[{part.mime_type} is not text, and was left out]"
