"""Opens whatever can be scored: a run, a checkpoint, a model in memory, or that model's file."""

import os
from pathlib import Path
from typing import Any

from metashot.runs.folder import Trained, open_trained
from metashot.utils.contents import Contents, contents_of
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag


def is_path(thing: object) -> bool:
    return isinstance(thing, str | os.PathLike)


def name_of(thing: Any) -> str:
    return os.fspath(thing) if is_path(thing) else str(getattr(thing, "name", thing))


def open_scored(thing: Any, flag: Flag | str = Flag("ckpt"), needs_learner: bool = True) -> Trained:
    if is_path(thing) and contents_of(Path(thing).expanduser()) is not Contents.KERAS_MODEL:
        return open_trained(thing, flag, scored=needs_learner)

    from metashot.runs.keras_model import FewShotModel, as_trained, read_model  # only these need TensorFlow

    model = read_model(Path(thing).expanduser(), flag) if is_path(thing) else thing
    if not isinstance(model, FewShotModel):
        raise UserError(
            f"{flag}: {name_of(thing)} is no run, and no model from metashot.load or metashot.build. If it turns "
            f"images into features, give it as {Flag('backbone')}."
        )
    return as_trained(model)
