"""From the nodes of another app's chat to a chat of ours. Nothing here recurses, as a chat may be of any depth."""

import hashlib
import heapq
import re
import time
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from localchat.chats.export import ExportedChat
from localchat.chats.importing.node import Node
from localchat.chats.importing.report import ImportReport
from localchat.chats.records import SavedMessage, title_for
from localchat.config import Preset
from localchat.documents.read import compose

_MARKS = re.compile(r"\A(\[[a-z ]+ left out.*\]\n\n)+")


class Conversation(Struct, frozen=True):
    """A chat as another app's export has it."""

    app: str  # part of the chat's id, so it never changes
    key: str
    title: str
    created: float | None
    updated: float | None
    nodes: list[Node]
    current: str = ""  # the key of the last node of the current branch
    system: str = ""


class ForeignChat(ExportedChat, frozen=True):
    """A chat from another app. Its id is the same in every export that holds it."""


def build_chat(conversation: Conversation, report: ImportReport) -> ForeignChat | None:
    """None if it has no messages."""
    nodes = conversation.nodes
    times = [node.created for node in nodes if node.created]
    created = conversation.created or min(times, default=conversation.updated or time.time())
    updated = conversation.updated or max([created, *times])
    tree = _MessageTree()
    tree.grow(nodes, _children(nodes, report), created)
    for node in nodes:
        report.left_out.update(node.left_out)
    if not tree.messages:
        report.left_out["empty chat"] += 1
        return None
    prompts = [conversation.system, *(text for node in nodes if node.role == "system" for text in node.texts)]
    settings = Preset(system=_paragraphs(dict.fromkeys(prompts)) or None)
    leaf = tree.message_of.get(conversation.current) or len(tree.messages)
    chat_id = _chat_id(conversation, tree.messages[0])
    title = conversation.title.strip() or _title(tree.messages[0])
    return ForeignChat(chat_id, title, created, updated, settings, leaf, tuple(tree.messages))


def _title(first: SavedMessage) -> str:
    """From the words of the first message, without the marks before them."""
    return title_for(SavedMessage(first.role, _MARKS.sub("", first.shown), files=first.files, images=first.images))


def _chat_id(conversation: Conversation, first: SavedMessage) -> str:
    """The date tells apart the chats of converters that number them from 1 in every file."""
    key = conversation.key or f"{conversation.nodes[0].key}\n{first.content}"
    return hashlib.sha256(f"{conversation.app}\n{int(conversation.created or 0)}\n{key}".encode()).hexdigest()[:10]


def _children(nodes: list[Node], report: ImportReport) -> dict[int | None, list[int]]:
    """The places in `nodes` of each node's children, with the roots under None. Every node is below a root."""
    places = {node.key: place for place, node in enumerate(nodes)}
    parents = [places.get(node.parent) if node.parent else None for node in nodes]
    walked_from: dict[int, int] = {}
    for start in range(len(nodes)):
        place: int | None = start
        while place is not None and place not in walked_from:
            walked_from[place], place = start, parents[place]
        if place is not None and walked_from[place] == start:  # the walk has met itself: a cycle
            parents[place] = None
    children = defaultdict(list)
    for child, parent in enumerate(parents):
        children[parent].append(child)
    # Roots that name the same parent are edits of the first question.
    report.orphans += max(0, len({nodes[root].parent for root in children[None]}) - 1)
    return children


class _MessageTree:
    def __init__(self) -> None:
        self.messages: list[SavedMessage] = []  # oldest first, and numbered from 1
        self.message_of: dict[str, int | None] = {}  # by the node's key: its message, or else the one before it

    def grow(self, nodes: list[Node], children: dict[int | None, list[int]], start: float) -> None:
        """The steps of one reply become one message. Where they fork, each branch gets the steps before the fork."""
        waiting: list[tuple[float, int, int | None, tuple[Node, ...]]] = []

        def enqueue(places: list[int], since: float, parent: int | None, steps: tuple[Node, ...]) -> None:
            for place in places:
                heapq.heappush(waiting, (nodes[place].created or since, place, parent, steps))

        enqueue(children[None], start, None, ())
        while waiting:
            created, place, parent, steps = heapq.heappop(waiting)
            node = nodes[place]
            if node.role == "user":
                enqueue(children[place], created, self._add((node,), parent, created), ())
                continue
            steps += (node,)
            ended = node.role == "assistant" and node.ends_reply
            after = [child for child in children[place] if ended or nodes[child].role == "user"]
            if after or not children[place]:
                enqueue(after, created, self._add(steps, parent, created), ())
            if not ended:
                enqueue([child for child in children[place] if nodes[child].role != "user"], created, parent, steps)

    def _add(self, steps: tuple[Node, ...], parent: int | None, created: float) -> int | None:
        """The new message's id, or `parent` if the steps hold nothing."""
        spoken = [step for step in steps if step.role != "system"]
        text = _paragraphs(text for step in spoken for text in step.texts)
        reasoning = _paragraphs(text for step in spoken for text in step.reasoning)
        documents = [document for step in spoken for document in step.documents]
        images = tuple(image for step in spoken for image in step.images)
        added = parent
        if text or reasoning or documents or images or (spoken and spoken[-1].error):
            last, added = spoken[-1], len(self.messages) + 1
            framed = bool(documents) and last.role == "user"
            message = SavedMessage(
                last.role,
                compose(documents, text) if documents else text,
                typed=text if framed else None,
                files=tuple(document.name for document in documents) if framed else (),
                images=images,
                reasoning=reasoning,
                status=last.status,
                error=last.error,
                id=added,
                parent=parent,
                created=created,
            )
            self.messages.append(message)
        self.message_of.update((step.key, added) for step in steps)
        return added


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text.strip("\n") for text in texts if text.strip())
