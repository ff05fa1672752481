"""ChatGPT's replies hold markers that only its own page can draw. A message's metadata says what they stand for."""

import re
from collections import Counter

from localchat.chats.importing.fields import as_list, as_object, as_objects, as_text, first_text
from localchat.chats.importing.node import parsed
from localchat.wire.fields import Json

# A kind and its arguments between private-use characters, or the older 【12†source】.
_MARKER = re.compile("( ?)(\ue200[^\ue200\ue201]*\ue201|【[^【】†]*†[^【】]*】)")
_SEPARATOR = "\ue202"
_STRAY = re.compile("[\ue200-\ue206]")


def with_links(text: str, metadata: Json, left_out: Counter[str]) -> str:
    """Each marker becomes the links or the name that it stands for. One that stands for nothing known is counted."""
    meanings = {}
    for citation in as_objects(metadata.get("citations")):
        start, end = citation.get("start_ix"), citation.get("end_ix")
        if isinstance(start, int) and isinstance(end, int):
            meanings[text[start:end]] = _links([as_object(citation.get("metadata"))])
    for reference in as_objects(metadata.get("content_references")):
        if meaning := first_text(reference, "alt") or _links(as_objects(reference.get("items")) or [reference]):
            meanings[first_text(reference, "matched_text")] = meaning

    def replace(match: re.Match[str]) -> str:
        space, marker = match.groups()
        if meaning := meanings.get(marker) or _name_in(marker):
            return (" " if meaning.startswith("(") else space) + meaning
        left_out["citation"] += 1
        return space if text[match.end() : match.end() + 1].isalnum() else ""

    return _STRAY.sub("", _MARKER.sub(replace, text))


def _links(sources: list[Json]) -> str:
    named = [(first_text(source, "title", "name"), first_text(source, "url")) for source in sources]
    links = [f"[{title or url}]({url})" if url else title for title, url in named if title or url]
    return f"({', '.join(links)})" if links else ""


def _name_in(marker: str) -> str:
    """Some markers are words of the sentence: a place, a product or a link's text."""
    kind, first, *_ = *marker[1:-1].split(_SEPARATOR), ""
    if kind in ("entity", "product", "product_entity"):
        return "".join(map(as_text, as_list(parsed(first))[1:2]))
    return first if kind in ("url", "link_title", "video", "navlist") else ""
