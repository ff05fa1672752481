"""Open WebUI's export. A chat's tree is its `history`, under `chat` or, in the legacy form, at the top."""

import html
import re
from typing import Any

from localchat.chats.importing.fields import (
    as_list,
    as_object,
    as_objects,
    as_text,
    as_time,
    first_text,
    message_objects,
)
from localchat.chats.importing.node import Node, left_out_mark, parsed
from localchat.chats.importing.tree import Conversation
from localchat.wire.fields import Json
from localchat.wire.images import url_in

# A reply that was stopped may end inside one of these.
_DETAILS = re.compile(
    r'(?<!`)<details\s+type="(reasoning|tool_calls|code_interpreter)"([^<>]*)>'
    r"\s*(?:<summary>[^<]*</summary>)?(.*?)(?:</details>|\Z)\s*",
    re.DOTALL,
)
_THINK = re.compile(r"\s*<(think|thinking)>(.*?)(?:</\1>|\Z)\s*", re.DOTALL)
_ATTRIBUTE = re.compile(r'\s(\w+)="([^"]*)"')
_INLINE_IMAGE = re.compile(r"!\[([^\[\]]*)\]\((data:[^()]*)\)")


def has_history(fields: Json) -> bool:
    return isinstance(as_object(fields.get("history")).get("messages"), dict)


def is_chat(fields: Json) -> bool:
    oldest_form = "messages" in fields and ("timestamp" in fields or "models" in fields)
    return isinstance(fields.get("chat"), dict) or has_history(fields) or oldest_form


def read_chat(fields: Json) -> Conversation:
    chat = as_object(fields.get("chat")) or fields
    history = as_object(chat.get("history"))
    messages = message_objects(history.get("messages") or chat.get("messages"))
    listed_by = {as_text(child): key for key, entry in messages.items() for child in as_list(entry.get("childrenIds"))}
    nodes: list[Node] = []
    for key, message in messages.items():
        if not history.get("messages"):  # the list is one branch
            parent = nodes[-1].key if nodes else ""
        elif (parent := first_text(message, "parentId")) not in messages:
            parent = listed_by.get(key, parent)
        nodes.append(_read_message(key, parent, message))
    attached = {_file_key(file) for message in messages.values() for file in as_objects(message.get("files"))}
    if nodes:  # the chat's own list repeats the files of its messages, and may have more
        nodes[0].left_out["file"] += len({_file_key(file) for file in as_objects(chat.get("files"))} - attached)
    return Conversation(
        "open-webui",
        first_text(fields, "id") or first_text(chat, "id"),
        first_text(fields, "title") or first_text(chat, "title"),
        as_time(fields.get("created_at")) or as_time(chat.get("timestamp")),
        as_time(fields.get("updated_at")),
        nodes,
        first_text(history, "currentId", "current_id"),
        first_text(as_object(chat.get("params")), "system") or first_text(chat, "system"),
    )


def _read_message(key: str, parent: str, message: Json) -> Node:
    node = Node(key, parent, created=as_time(message.get("timestamp")))
    node.set_role(first_text(message, "role"))
    for file in as_objects(message.get("files")):
        _read_file(node, file)
    for url in as_list(message.get("images")):
        node.add_image(url_in(url, None))
    text = _text(node, message.get("content"))
    if node.role != "assistant":
        node.texts.append(text)
        return node
    # Newer versions keep a reply as the items of OpenAI's Responses API. Its `content` is then empty, or repeats them.
    if not _DETAILS.search(text):
        _read_output(node, as_objects(message.get("output")), with_text=not text.strip())
    _read_reply(node, text)
    node.texts.append(first_text(as_object(message.get("merged")), "content"))  # of several models' replies
    sources = as_objects(message.get("sources") or message.get("citations"))
    node.add_sources([name for source in sources for name in _source_names(source)])
    if error := message.get("error"):
        reason = error if isinstance(error, str) else first_text(as_object(error), "content", "message", "detail")
        node.status, node.error = "failed", as_text(reason) or "Open WebUI gave no reason."
    elif message.get("done") is False:
        node.status = "stopped"
    return node


def _read_file(node: Node, file: Json) -> None:
    stored = as_object(file.get("file"))
    name = first_text(file, "name") or first_text(stored, "filename")
    if file.get("type") == "image" or first_text(file, "content_type").startswith("image/"):
        node.add_image(first_text(file, "url"), name)
    else:
        node.add_file(name, first_text(as_object(stored.get("data")), "content") or first_text(file, "content"))


def _file_key(file: Json) -> str:
    return first_text(file, "id", "name", "url")


def _text(node: Node, content: Any) -> str:
    """Of a string or a list of parts. Pictures are kept or marked, also those that Markdown holds in base64."""

    def in_place_of(picture: re.Match[str]) -> str:
        if node.keeps_image(picture[2], picture[1]):
            return ""
        node.left_out["image"] += 1
        return left_out_mark("image")

    texts = []
    for part in as_list(content):
        if not isinstance(part, dict) or "text" in part:
            texts.append(as_text(part["text"] if isinstance(part, dict) else part))
        elif "image" in (kind := first_text(part, "type")):
            node.add_image(url_in(part.get("image_url"), part.get("source")))
        else:
            node.mark("part", kind)
    return _INLINE_IMAGE.sub(in_place_of, "\n".join(texts))


def _read_reply(node: Node, text: str) -> None:
    position = 0
    if thought := _THINK.match(text):
        node.reasoning.append(thought[2])
        position = thought.end()
    for details in _DETAILS.finditer(text, position):
        node.texts.append(text[position : details.start()])
        position, kind, body = details.end(), details[1], details[3].strip()
        attributes = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(details[2])}
        if kind == "reasoning":  # quoted, and in some versions escaped too
            quoted = html.unescape(body) if body.startswith("&gt;") else body
            node.reasoning.append(re.sub("(?m)^> ?", "", quoted))
        elif kind == "code_interpreter":
            node.texts.append(body)
            node.add_result(kind, parsed(attributes.get("output")))
        else:
            node.add_call(attributes.get("name", ""), parsed(attributes.get("arguments")))
            node.add_result(attributes.get("name", ""), parsed(attributes.get("result") or html.unescape(body)))
    node.texts.append(text[position:])


def _read_output(node: Node, items: list[Json], with_text: bool) -> None:
    tools = {}
    for item in items:
        match kind := first_text(item, "type").removeprefix("open_webui:"):
            case "message":
                if with_text:
                    _read_reply(node, _text(node, item.get("content")))
            case "reasoning":
                node.reasoning.append(_text(node, item.get("content") or item.get("summary")))
            case "function_call":
                tools[first_text(item, "call_id")] = first_text(item, "name")
                node.add_call(first_text(item, "name"), item.get("arguments"))
            case "function_call_output":
                node.add_result(tools.get(first_text(item, "call_id"), ""), _text(node, item.get("output")))
            case "code_interpreter":
                node.add_call(kind, item.get("code"), first_text(item, "lang"))
                node.add_result(kind, item.get("output"))
            case _:
                node.mark("part", kind)


def _source_names(source: Json) -> list[str]:
    """The pages that a search found, or else the file's name."""
    origins = [first_text(found, "source") for found in as_objects(source.get("metadata"))]
    pages = [origin for origin in origins if origin.startswith(("http://", "https://"))]
    return pages or [first_text(as_object(source.get("source")), "name", "url")]
