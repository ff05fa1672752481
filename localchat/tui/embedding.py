"""How far the service has come with embedding a chat's long texts and its indexes."""

from localchat import client
from localchat.errors import LocalchatError
from localchat.session.state import SessionState


def embedded_share(state: SessionState) -> float | None:
    """None if it has no such work. This blocks."""
    try:
        status = client.status()
    except (LocalchatError, OSError):  # the next question reports it
        return None
    names = {f"chat {state.chat_id}" if state.chat else "unsaved chat", *(f"index {name}" for name in state.indexes)}
    jobs = [job for job in status.embedding if job.name in names] if status else []
    return sum(job.done for job in jobs) / max(sum(job.total for job in jobs), 1) if jobs else None
