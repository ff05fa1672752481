"""What a worker's crash is put down to: a build for another CPU, our own kernels, a draft, or the model."""

from contextlib import suppress
from pathlib import Path

from localchat import hardware
from localchat.backends.builds import CRASHES, IllegalInstructionError, is_illegal_instruction
from localchat.backends.kernels.verdicts import note_crash
from localchat.errors import LocalchatError
from localchat.messages import LoadOptions, ModelSpec, Ready
from localchat.models.broken import mark_broken
from localchat.models.weights import examine

_STOCK_FROM_NOW = " It was using localchat's own kernels, so it will use the stock ones from now on."
_TRY_WITHOUT_DRAFTS = "If that happens again, set draft_model to none."


def explain_crash(
    model: ModelSpec, options: LoadOptions, ready: Ready | None, status: int, cause: str
) -> tuple[str, str]:
    """`cause` with what is known, and a hint. An IllegalInstructionError is raised, as a retry would die too."""
    how, illegal, draft = CRASHES[status], is_illegal_instruction(status), options.draft_model
    on_cpu = not ready or ready.engine.device == "cpu"
    # Our kernels ask the CPU what it runs. Once they have passed their check, an illegal instruction is not theirs.
    if options.kernels and on_cpu and note_crash(filter(None, (model, draft)), how, only_unchecked=illegal):
        return cause + _STOCK_FROM_NOW, ""
    if illegal:
        raise IllegalInstructionError.of(model.backend)
    with suppress(LocalchatError):  # the model has gone
        if draft or (options.draft == "auto" and examine(Path(model.path)).has_mtp_head):
            return cause, _TRY_WITHOUT_DRAFTS
    if not ready and not options.window and (options.device == "cpu" or not hardware.find_gpu()):
        mark_broken(model, f"Its process crashed with {how} while loading.")  # no GPU or flag can be at fault
    return cause, ""
