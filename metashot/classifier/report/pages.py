"""The HTML report and the model card."""

import base64
import hashlib
import io
import json
from importlib import resources
from pathlib import Path, PurePath

from PIL import Image

from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.photos.reading import Photo, read_photos
from metashot.classifier.report import summary
from metashot.classifier.report.labelling import DOUBTFUL, Tally
from metashot.data.images.decoding import Picture
from metashot.utils.pages import data_url, templates_of
from metashot.utils.text import one_line, plain

_MOST_DOUBTS = 100  # of each kind, among the support photos


def _data_url(jpeg: bytes) -> str:
    """A grey square stands for a photo that an export has not kept."""
    if not jpeg:
        file = io.BytesIO()
        Image.new("RGB", (8, 8), "lightgrey").save(file, "JPEG")
        jpeg = file.getvalue()
    return data_url(jpeg)


def _render(template: str, fitted: Fitted, **content: object) -> str:
    environment = templates_of(__package__)
    environment.filters |= {
        "data_url": _data_url,
        "file_name": lambda path: PurePath(path).name,
        "json": lambda text: json.dumps(plain(text)),  # HTML would change a line end in an attribute
        "one_line": one_line,
        "percent": summary.percent,
    }
    environment.globals["summary"] = summary
    return plain(environment.get_template(template).render(fitted=fitted, **content))


def _previews(fitted: Fitted, photos: list[int]) -> dict[int, bytes]:
    """Of support photos. One whose file has moved or changed has only its thumbnail."""
    support = fitted.support
    read = read_photos(fitted.model, [Picture(support.names[n], Path(support.names[n])) for n in photos])
    return {
        n: photo.preview if isinstance(photo, Photo) and photo.digest == support.digests[n] else support.thumbnails[n]
        for n, photo in zip(photos, read, strict=True)
    }


def report(
    fitted: Fitted, labelled: Tally | None, tested: Tally | None, notes: list[str], unreadable: list[str]
) -> str:
    """Its script is the same in every report, and the browser runs no other."""
    suspects, copies = fitted.assessment.suspects[:_MOST_DOUBTS], fitted.assessment.copies[:_MOST_DOUBTS]
    script, style = (
        resources.files(__package__).joinpath(f"templates/report.{kind}").read_text("utf-8") for kind in ("js", "css")
    )
    return _render(
        "report.html.jinja",
        fitted,
        labelled=labelled,
        tested=tested,
        notes=notes,
        unreadable=unreadable,
        suspects=suspects,
        copies=copies,
        previews=_previews(fitted, [suspect.photo for suspect in suspects] + [copy for copy, _ in copies]),
        doubtful=DOUBTFUL,
        style=style,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def model_card(fitted: Fitted, keep_photos: bool) -> str:
    return _render("card.md.jinja", fitted, keep_photos=keep_photos)
