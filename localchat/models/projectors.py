"""Which projector belongs to a GGUF model. A repo or a folder can hold several of each."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from localchat.backends.signature import PROJECTOR_NAME
from localchat.models.gguf_files import first_parts, is_side_file, stem_of
from localchat.models.gguf_header import Header
from localchat.models.names import GGUF_QUANT, quant_in
from localchat.models.weights import stated_quant

HeaderOf = Callable[[str], Header | None]  # None for a file that cannot be read

# Our CPU kernels are fastest on the first. Types below 8 bits harm what an encoder sees, and F32 only adds size.
_PREFERRED = ("q8_0", "f16", "bf16", None, "f32")
_PREFERRED_UNQUANTIZED = ("f16", "bf16", None, "f32", "q8_0")  # such a model runs on the stock kernels, slowest on Q8_0
# Many families share a width. By how a projector's type starts: how its model's architecture must.
_ARCHITECTURES: dict[str, str | tuple[str, ...]] = {
    "gemma3": "gemma3", "gemma4": "gemma4", "qwen2vl": "qwen2vl", "qwen2.5vl": "qwen2vl",
    "qwen3vl": ("qwen3vl", "qwen35"),
}  # fmt: skip
_INCIDENTAL = {"mmproj", "projector", "vision", "model", "text", "ggml", "gguf", "i1", "imatrix", "imat", ""}
_SIZE = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?[bm](?![a-z\d])")
_NAME_WORD = re.compile(r"(?<![a-z])(?!instruct|chat|base|model|gguf)[a-z]{3,4}")  # its start: SmolLM is kin to SmolVLM
_ENCODER_TITLE = re.compile(r"vit|clip|siglip")


def choose_projector(model: str, file_names: Iterable[str], header_of: HeaderOf, *, is_repo: bool) -> str | None:
    """Names are relative to the repo or the folder. All of a repo's files were put there for each other."""
    names = first_parts(file_names)
    candidates = projectors_near(model, names)
    if not candidates or (own := header_of(model)) is None:
        return None

    def claim(candidate: str) -> int:
        """How sure it is that this is the model's: 0 for not at all."""
        header = header_of(candidate)
        if header is None or not fits(header, own):
            return 0
        others = _other_models(model, candidate, names)
        if match := _name_match(candidate, model):
            return match if is_repo or not any(_is_namesake(candidate, name) for name in others) else 0
        if not is_repo and (_subject(candidate) or _is_titled_for_another(header, own, model)):
            return 0
        rivals = [(name, other) for name in others if (other := header_of(name)) is not None and fits(header, other)]
        if any(_name_match(candidate, name) or _same_title(header, other) for name, other in rivals):
            return 0
        return int(not rivals or _same_title(header, own))

    def type_of(name: str) -> str | None:
        return quant_in(stem_of(name)) or stated_quant(header_of(name) or Header())

    def rank(candidate: str) -> tuple[int, bool, int]:
        order = _PREFERRED_UNQUANTIZED if type_of(model) in ("f32", "f16", "bf16") else _PREFERRED
        is_apart = PurePosixPath(candidate).parent != PurePosixPath(model).parent
        return -claims[candidate], is_apart, order.index(quant if (quant := type_of(candidate)) in order else None)

    claims = {candidate: claim(candidate) for candidate in candidates}
    return min(filter(claims.__getitem__, candidates), key=rank, default=None)


def projectors_near(model: str, file_names: Iterable[str]) -> list[str]:
    """By name alone: those in the model's folder or the one above it, or in a folder for projectors in either."""
    place = PurePosixPath(model).parent
    return [
        name
        for name in file_names
        if name != model and PROJECTOR_NAME.fullmatch(PurePosixPath(name).name) and _home(name) in (place, place.parent)
    ]


def fits(projector: Header, model: Header) -> bool:
    """Whether it encodes images into embeddings that the model can take."""
    values, family = projector.values, str(model.values.get("general.architecture"))
    if values.get("general.architecture") != "clip" or not values.get("clip.has_vision_encoder") or family == "clip":
        return False
    kind = projector_type(projector)
    if not all(family.startswith(wanted) for start, wanted in _ARCHITECTURES.items() if kind.startswith(start)):
        return False
    # The oldest projectors state no width, or that of the CLIP model that they came from.
    width = 0 if values.get("clip.has_llava_projector") else values.get("clip.vision.projection_dim", 0)
    return width in (0, model.values.get(f"{family}.embedding_length"))


def projector_type(projector: Header) -> str:
    return str(projector.values.get("clip.vision.projector_type") or projector.values.get("clip.projector_type"))


def _home(projector: str) -> PurePosixPath:
    place = PurePosixPath(projector).parent
    return place.parent if "mmproj" in place.name.lower() else place


def _other_models(model: str, projector: str, names: list[str]) -> list[str]:
    """One file of each other model that the projector is near."""
    near = {_subject(name): name for name in names if not is_side_file(name) and projectors_near(name, [projector])}
    return [name for subject, name in near.items() if subject != _subject(model)]


def _subject(file_name: str) -> tuple[str, ...]:
    """The words of a name that say which model it is for."""
    return tuple(word for word in re.split(r"[\W_]", GGUF_QUANT.sub("", stem_of(file_name))) if word not in _INCIDENTAL)


def _name_match(projector: str, model: str) -> int:
    """0 unless the model's name has the projector's in it, as a fine-tune's may. The more of it, the higher."""
    part, whole = _subject(projector), _subject(model)
    is_within = part and any(whole[at : at + len(part)] == part for at in range(len(whole)))
    return 1 + len(part) if is_within or _is_namesake(projector, model) else 0


def _is_namesake(projector: str, model: str) -> bool:
    subject = _subject(projector)
    return subject == _subject(model) if subject else stem_of(projector) == f"mmproj-{stem_of(model)}"


def _same_title(one: Header, other: Header) -> bool:
    first, second = (re.sub(r"[\W_]", "", str(each.values.get("general.name", ""))).lower() for each in (one, other))
    return bool(first) and first == second


def _is_titled_for_another(projector: Header, model: Header, file_name: str) -> bool:
    """Both titles state a size, as junk does not, and they share no size and no name. A fine-tune keeps one of them."""
    title, own = (str(each.values.get("general.name", "")).lower() for each in (projector, model))
    if projector_type(projector).startswith(tuple(_ARCHITECTURES)) or _ENCODER_TITLE.search(title):
        return False  # the family is known to match, or the title is not a language model's
    if not (_SIZE.search(title) and _SIZE.search(own)):
        return False
    known = f"{own} {stem_of(file_name)}"
    return not any(set(kind.findall(title)) & set(kind.findall(known)) for kind in (_SIZE, _NAME_WORD))
