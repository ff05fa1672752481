"""The text that a mouse selection copies."""

from collections.abc import Iterable

from localchat.tui.render.lines import Line


def selected_text(selected: Iterable[tuple[Line, int, int]]) -> str:
    """Takes each row with the range that is selected in it. Any part of a formula gives all of its source, once."""
    parts: list[str] = []
    copied: set[str] = set()
    for line, start, end in selected:
        joint, text, at = line.joint if parts else "", "", start
        for source in line.sources:
            if max(source.start, start) >= min(source.end, end):
                continue
            text += line.text[at : source.start]
            if source.is_first or source.text not in copied:
                text += source.text
                copied.add(source.text)
            elif not text:
                joint = ""  # the row break is inside the formula
            at = source.end
        parts.append(joint + text + line.text[at:end])
    return "".join(parts)
