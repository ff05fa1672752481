"""Which model recall compares meanings with. The caller decides, since it has the settings and the folders."""

from localchat.config import Settings
from localchat.messages import ModelSpec


def recall_model(settings: Settings) -> ModelSpec | None:
    """With the kind "recall". None if the setting is `none`, or is `auto` and the catalog's choice is not installed."""
    from msgspec import structs

    from localchat.models.names import parse
    from localchat.models.resolve import locate

    if settings.recall_model in ("auto", "none"):
        return None
    return structs.replace(locate(parse(settings.recall_model)).spec, kind="recall")
