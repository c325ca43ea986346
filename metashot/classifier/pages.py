"""The HTML report and the model card."""

import base64
from collections import Counter
from pathlib import PurePath

import jinja2

from metashot.classifier import summary
from metashot.classifier.assessment import Score
from metashot.classifier.fitted import Fitted
from metashot.classifier.labelling import Tally
from metashot.text import one_line, plain
from metashot.version import __version__

_MOST_CLASSES_IN_A_MATRIX = 30


def _matrix_classes(score: Score, way: int) -> list[int]:
    """All classes or, of many, the most confused."""
    mistakes = Counter(dict.fromkeys(range(way), 0))
    for true, taken, photos in score.confusions:
        mistakes.update({true: photos, taken: photos})
    return sorted(label for label, _ in mistakes.most_common(_MOST_CLASSES_IN_A_MATRIX))


def _render(template: str, fitted: Fitted, **content: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metashot.classifier"),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "data_url": lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
        "file_name": lambda path: PurePath(path).name,
        "one_line": one_line,
        "percent": summary.percent,
    }
    environment.globals |= {"summary": summary, "matrix_classes": _matrix_classes, "version": __version__}
    return plain(environment.get_template(template).render(fitted=fitted, **content))


def report(fitted: Fitted, labelled: Tally | None, tested: Tally | None, unreadable: list[str]) -> str:
    return _render("report.html.jinja", fitted, labelled=labelled, tested=tested, unreadable=unreadable)


def model_card(fitted: Fitted) -> str:
    return _render("card.md.jinja", fitted)
