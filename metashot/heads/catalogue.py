"""Every head by name: those of this folder, and those that a user has registered."""

from metashot import heads
from metashot.heads.base import Head
from metashot.presets.limits import check_choice
from metashot.utils.discovery import named_classes
from metashot.utils.flags import Flag

HEADS: dict[str, type[Head]] = {head.name: head for head in named_classes(heads, Head)}


def head_named(name: str) -> type[Head]:
    check_choice(Flag("method"), name, sorted(HEADS))
    return HEADS[name]
