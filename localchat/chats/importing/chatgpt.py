"""ChatGPT's export. A chat is a `mapping` of nodes, in which each thought, tool call and result is a node."""

from localchat.chats.importing.chatgpt_citations import with_links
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
from localchat.chats.importing.pictures import Pictures
from localchat.chats.importing.tree import Conversation
from localchat.text import fenced
from localchat.wire.fields import Json

_FILE_TOOLS = ("myfiles_browser", "file_search")
_QUOTES = ("tether_quote", "multimodal_text")
_TEXT_FIELDS = ("text", "result", "summary", "content")
_MEDIA = {"image": "image", "audio": "recording", "video": "video"}


def is_chat(fields: Json) -> bool:
    return "mapping" in fields or "current_node" in fields


def read_chat(fields: Json, pictures: Pictures | None) -> Conversation:
    mapping = message_objects(fields.get("mapping"))
    listed_by = {as_text(child): key for key, entry in mapping.items() for child in as_list(entry.get("children"))}
    nodes = {}
    for key, entry in mapping.items():
        parent = as_text(entry.get("parent"))
        nodes[key] = Node(key, parent if parent in mapping else listed_by.get(key, parent), ends_reply=False)
    messages = message_objects({key: entry.get("message") for key, entry in mapping.items()})
    for key, message in messages.items():
        nodes[key].created = as_time(message.get("create_time"))
    uploads = _attach_uploads(nodes, messages)
    for key, message in messages.items():
        if key not in uploads:
            _read_message(nodes[key], message, pictures)
    return Conversation(
        "chatgpt",
        first_text(fields, "conversation_id", "id"),
        first_text(fields, "title"),
        as_time(fields.get("create_time")),
        as_time(fields.get("update_time")),
        list(nodes.values()),
        first_text(fields, "current_node"),
    )


def _attach_uploads(nodes: dict[str, Node], messages: dict[str, Json]) -> set[str]:
    """An attached file's text comes as tool results, between the question and the reply. Returns their keys."""
    # Only the first reply is followed, so that a retry does not change the question in a later export.
    newest_first = sorted(messages, key=lambda key: nodes[key].created or 0)[::-1]
    following = {nodes[key].parent: key for key in newest_first if _author(messages[key], "role") != "user"}
    taken = set()
    for question in [key for key, message in messages.items() if _author(message, "role") == "user"]:
        names, key = [first_text(file, "name") for file in _attachments(messages[question])], question
        while names and (key := following.get(key, "")):
            content = _content(messages[key])
            if _author(messages[key], "role") == "assistant" and _text(content):
                break
            name = first_text(content, "domain", "title") or (names[0] if len(names) == 1 else "attached files")
            if _author(messages[key], "name") in _FILE_TOOLS and content.get("content_type") in _QUOTES:
                nodes[question].add_file(name, first_text(content, "text") or _text(content))
                nodes[question].left_out["image"] += len(as_objects(content.get("parts")))  # of a PDF's pages
                taken.add(key)
    return taken


def _read_message(node: Node, message: Json, pictures: Pictures | None) -> None:
    content = _content(message)
    metadata, role, kind = as_object(message.get("metadata")), _author(message, "role"), content.get("content_type")
    recipient = first_text(message, "recipient") or "all"
    if kind == "user_editable_context" or metadata.get("user_context_message_data"):
        node.role, node.texts = "system", _custom_instructions(content, metadata)
    elif kind == "model_editable_context":
        node.left_out["hidden message"] += bool(content.get("model_set_context"))
    elif kind == "thoughts":
        for thought in as_objects(content.get("thoughts")):
            node.reasoning.append(first_text(thought, "content", "summary"))
    elif kind == "reasoning_recap":
        pass  # "Thought for 5 seconds"
    elif role == "tool":
        node.add_result(_author(message, "name"), _text(content))
        _mark_rest(node, content, message)
    elif role == "assistant" and recipient != "all":
        node.add_call(recipient, _text(content), _language(content))
    elif metadata.get("is_visually_hidden_from_conversation"):
        node.left_out["hidden message"] += bool(_text(content).strip() or as_objects(content.get("parts")))
    else:
        node.set_role(role)
        _mark_rest(node, content, message, pictures if node.role == "user" else None)
        text = fenced(_text(content), _language(content)) if kind == "code" else _text(content)
        if node.role == "assistant":
            text = with_links(text, metadata, node.left_out)
            node.ends_reply = bool(text.strip()) and message.get("end_turn") is not False
            if as_object(metadata.get("finish_details")).get("type") == "interrupted":
                node.status = "stopped"
        node.texts.append(text)


def _text(content: Json) -> str:
    """Speech has its transcript among the parts, and a quoted page its title and address beside its text."""
    given = as_list(content.get("parts"))
    parts = [first_text(part, "text") if isinstance(part, dict) else as_text(part) for part in given]
    parts = parts or [first_text(content, name) for name in ("title", "url", *_TEXT_FIELDS)]
    return "\n".join(filter(None, parts))


def _mark_rest(node: Node, content: Json, message: Json, pictures: Pictures | None = None) -> None:
    """Marks all that is neither text nor one of `pictures`."""
    files = {first_text(file, "id", "name"): file for file in _attachments(message)}
    for part in as_objects(content.get("parts")):
        if not first_text(part, "text"):
            kind = first_text(part, "content_type", "type")
            noun = next((noun for word, noun in _MEDIA.items() if word in kind), "")
            file_id = first_text(part, "asset_pointer").rpartition("/")[2]
            name = first_text(files.pop(file_id, {}), "name")
            if pictures and noun == "image" and (image := pictures.image(file_id, name)):
                node.images.append(image)
            else:
                node.mark(noun or "part", name if noun else kind)
    for file in files.values():
        if all(document.name != file.get("name") for document in node.documents):
            node.add_file(first_text(file, "name"), "")
    for output in as_objects(as_object(as_object(message.get("metadata")).get("aggregate_result")).get("messages")):
        if output.get("message_type") == "image":  # a plot
            node.mark("image")
    if not {"parts", *_TEXT_FIELDS} & content.keys() and (kind := first_text(content, "content_type")):
        node.mark("part", kind)


def _custom_instructions(content: Json, metadata: Json) -> list[str]:
    if own_words := [as_text(text) for text in as_object(metadata.get("user_context_message_data")).values()]:
        return own_words
    # Here the user's words are in a fence, after ChatGPT's own advice to its model.
    texts = [first_text(content, name) for name in ("user_profile", "user_instructions")]
    return [
        text.partition("```")[2].rpartition("```")[0] or text if text.startswith("The user provided") else text
        for text in texts
    ]


def _content(message: Json) -> Json:
    content = message.get("content")
    return content if isinstance(content, dict) else {"parts": content}


def _author(message: Json, name: str) -> str:
    return first_text(as_object(message.get("author")), name)


def _attachments(message: Json) -> list[Json]:
    return as_objects(as_object(message.get("metadata")).get("attachments"))


def _language(content: Json) -> str:
    return first_text(content, "language").replace("unknown", "")
