"""Say what a run, a backbone, a file of features or a folder of data is.

For example: metashot inspect runs/aml_glyphs
"""

from absl import flags

from metashot.inputs.description import describe
from metashot.utils.errors import UserError

ARGUMENTS = "PATH"


def define_flags(values: flags.FlagValues) -> None:
    """Defines none."""


def run(values: flags.FlagValues, *paths: str) -> None:
    if len(paths) != 1:
        raise UserError("Name one path, as in `metashot inspect runs/aml_glyphs`.")
    print("\n".join(describe(paths[0])))
