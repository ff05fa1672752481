"""Claude's export. A chat is a list of `chat_messages`, each made of content blocks."""

from localchat.chats.importing.fields import (
    as_list,
    as_object,
    as_objects,
    as_text,
    as_time,
    first_text,
    message_objects,
)
from localchat.chats.importing.node import Node
from localchat.chats.importing.tree import Conversation
from localchat.wire.fields import Json

_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".heic")


def is_chat(fields: Json) -> bool:
    return "chat_messages" in fields


def read_chat(fields: Json) -> Conversation:
    messages = message_objects(fields["chat_messages"])
    keys = {first_text(message, "uuid") for message in messages.values()} - {""}
    # Older chats are a plain list. In newer ones, even a first message names a parent, which does not exist.
    is_tree = any(first_text(message, "parent_message_uuid") in keys for message in messages.values())
    nodes: list[Node] = []
    for place, message in messages.items():
        if is_tree and "parent_message_uuid" in message:
            parent = first_text(message, "parent_message_uuid")
        else:
            parent = nodes[-1].key if nodes else ""
        nodes.append(_read_message(first_text(message, "uuid") or place, parent, message))
    return Conversation(
        "claude",
        first_text(fields, "uuid"),
        first_text(fields, "name"),
        as_time(fields.get("created_at")),
        as_time(fields.get("updated_at")),
        nodes,
        first_text(fields, "current_leaf_message_uuid"),
    )


def _read_message(key: str, parent: str, message: Json) -> Node:
    node = Node(key, parent, created=as_time(message.get("created_at")))
    node.set_role(first_text(message, "sender", "role"))
    _read_files(node, message)
    given = as_list(message.get("content"))
    blocks = [block if isinstance(block, dict) else {"type": "text", "text": block} for block in given]
    for block in blocks:
        _read_block(node, block)
    # `text` repeats the blocks, with the reasoning mixed in and a placeholder for each tool.
    if not any(first_text(block, "text") for block in blocks):
        text = first_text(message, "text")
        placeholder = blocks and "This block is not supported" in text
        if not placeholder and text.strip() not in map(str.strip, node.reasoning):
            node.texts.append(text)
    citations = [citation for block in blocks for citation in as_objects(block.get("citations"))]
    node.add_sources([first_text(cited | as_object(cited.get("details")), "url", "title") for cited in citations])
    return node


def _read_files(node: Node, message: Json) -> None:
    attachments = as_objects(message.get("attachments"))
    for attachment in attachments:
        node.add_file(first_text(attachment, "file_name"), first_text(attachment, "extracted_content"))
    attached = {first_text(attachment, "file_name") for attachment in attachments}
    for file in as_objects(message.get("files_v2") or message.get("files")):
        if (name := first_text(file, "file_name")) not in attached:
            node.mark("image" if name.lower().endswith(_PICTURES) else "file", name)


def _read_block(node: Node, block: Json) -> None:
    match kind := first_text(block, "type") or "text":
        case "text" | "voice_note":
            node.texts.append(first_text(block, "text"))
        case "thinking":
            node.reasoning.append(first_text(block, "thinking", "text"))
        case "tool_use":
            node.add_call(first_text(block, "name"), block.get("input"))
        case "tool_result":
            lines = [_result_text(node, part) for part in as_list(block.get("content"))]
            node.add_result(first_text(block, "name"), "\n".join(lines))
        case "token_budget":
            pass  # it holds nothing
        case "injected_prompt_block":
            node.left_out["hidden message"] += 1
        case "image":
            node.mark("image")
        case _ if text := first_text(block, "text"):
            node.texts.append(text)
        case _:
            node.mark("part", kind)


def _result_text(node: Node, part: object) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    lines = [text for name in ("title", "url", "file_path", "text") if (text := first_text(part, name))]
    if not lines and (kind := first_text(part, "type")) != "text":
        node.mark(*(("image",) if kind == "image" else ("part", kind)))
    return "\n".join(lines)
