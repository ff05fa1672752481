"""How long a question waits for vectors, and what the user is told if it goes on without them."""

from localchat.messages import Notice

_NOTABLE_SHARE = 0.1  # of the vectors, missing


def patience(is_needed: bool) -> float:
    """In seconds. There is no wait at all if the work would take longer.

    Where vectors are needed, going on without them means a wrong answer, which costs more than the wait.
    """
    return 20.0 if is_needed else 0.4


def still_embedding(what: str, done: int, total: int, is_needed: bool) -> Notice | None:
    if done >= (1 - _NOTABLE_SHARE) * total:
        return None
    text = f"{what} is being embedded in the background ({done * 100 // total}% done), so recall went by words."
    return Notice(f"{text} `localchat ps` shows the progress.", detail=not is_needed)
