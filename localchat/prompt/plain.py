"""Fits a prompt that has no chat around it."""

from localchat.messages import Context, Request
from localchat.prompt.excerpt import Count, two_ends


def cut_plain(request: Request, window: int, count: Count) -> tuple[str | tuple[int, ...], Context]:
    """Text to continue keeps its two ends. Token ids are never cut."""
    prompt = request.prompt or ""
    room = window - min(request.max_tokens or window, window // 4)
    if not isinstance(prompt, str) or request.truncation == "disabled" or count(prompt) < room:
        return prompt, Context(window)
    text, gaps = two_ends(prompt, room - 1, count)
    return text, Context(window, 0, sum(end - start for start, end in gaps), shortened=(0,))
