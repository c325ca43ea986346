"""The HTML report and the model card."""

import base64
import hashlib
import io
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from PIL import Image

from metashot.classifier.fit.fitted import Fitted
from metashot.classifier.fit.reading import Photo, read_photos
from metashot.classifier.photos.listings import UNKNOWN, is_from_a_report
from metashot.classifier.report import summary
from metashot.classifier.report.findings import Findings
from metashot.classifier.report.labelling import DOUBTFUL, MOST_SHOWN
from metashot.classifier.request import PredictRequest
from metashot.data.lists.list_files import DIGEST, RULED
from metashot.data.lists.photo_folders import Listing
from metashot.data.lists.rulings import content_digest
from metashot.data.pixels.decoding import Picture
from metashot.utils.files import place_digest
from metashot.utils.pages import data_url, templates_of
from metashot.utils.text import from_cell, one_line, plain

_MOST_DOUBTS = 100  # of each kind, among the support photos


def _data_url(jpeg: bytes) -> str:
    """Embeds a JPEG. A grey square stands for a photo that an export has not kept."""
    if not jpeg:
        file = io.BytesIO()
        Image.new("RGB", (8, 8), "lightgrey").save(file, "JPEG")
        jpeg = file.getvalue()
    return data_url(jpeg)


def _render(template: str, findings: Findings, **content: object) -> str:
    environment = templates_of(__package__)
    environment.filters |= {
        "data_url": _data_url,
        "file_name": lambda path: PurePath(path).name,
        "json": lambda text: json.dumps(plain(text)),  # HTML would change a line end in an attribute
        "one_line": one_line,
        "percent": summary.percent,
    }
    environment.globals["summary"] = summary
    return plain(environment.get_template(template).render(findings=findings, fitted=findings.fitted, **content))


def _previews(fitted: Fitted, photos: list[int]) -> dict[int, bytes]:
    """Reads the previews of support photos. One whose file has moved or changed has only its thumbnail."""
    support = fitted.support
    read = read_photos(fitted.model, [Picture(support.names[n], Path(support.names[n])) for n in photos])
    return {
        n: photo.preview if isinstance(photo, Photo) and photo.digest == support.digests[n] else support.thumbnails[n]
        for n, photo in zip(photos, read, strict=True)
    }


def _lists_so_far(listings: Sequence[Listing]) -> int:
    """Finds the highest round among files that are named as the page names its downloads."""
    names = (listing.listed.path.name.lower() for listing in listings if listing.listed)
    found = (re.fullmatch(r"corrections(?:-(\d{1,9}))?(?:-\w+)?\.csv", name) for name in names)
    return max((int(match[1] or 1) for match in found if match), default=0)


def _rulings(listing: Listing) -> Iterator[tuple[str, str, str]]:
    """Gives the content, path and label of each row of a report's list, also of those whose photos are lost."""
    assert listing.listed
    for picture, label in zip(listing.pictures, listing.labels, strict=True):
        yield content_digest(Path(picture.name)), plain(picture.name), plain(label or UNKNOWN)
    for entry in listing.listed.lost:
        yield entry.digest, plain(from_cell(entry.file)), plain(from_cell(entry.label))


class Ruling(NamedTuple):
    path: str
    digest: str
    label: str
    preview: bytes


def _other_rulings(findings: Findings, request: PredictRequest, doubted: Sequence[int]) -> list[Ruling]:
    """Lists the earlier rounds' rulings on photos that have no other card, such as those of the support."""
    fitted = findings.fitted
    shown = {fitted.support.digests[photo] for photo in doubted}
    shown |= {one.verdict.photo.digest for one in findings.labelled.by_urgency()} if findings.labelled else set()
    ruled = {
        digest: (picture, label or UNKNOWN)
        for listing in filter(is_from_a_report, request.support)
        for picture, label in zip(listing.pictures, listing.labels, strict=True)
        if (digest := content_digest(Path(picture.name))) not in shown
    }
    latest = list(ruled.values())[-MOST_SHOWN:]
    photos = read_photos(fitted.model, [picture for picture, _ in latest])
    return [
        Ruling(photo.name, photo.digest, label, photo.preview)
        for photo, (_, label) in zip(photos, latest, strict=True)
        if isinstance(photo, Photo)
    ]


def _job(findings: Findings, request: PredictRequest) -> dict[str, Any]:
    """Gathers what the page's script needs. By its `support` a browser tells one classifier from another."""
    support = findings.fitted.support
    rulings = [row for listing in request.support if is_from_a_report(listing) for row in _rulings(listing)]
    settled = {content: plain(label) for content, label in support.rulings.items()}
    return {
        "classes": list(map(plain, support.class_names)),
        "command": plain(shlex.join(request.command)),
        "rulings": rulings,
        "settled": settled | {content: label for content, _, label in rulings},
        "lists": _lists_so_far(request.support),
        "columns": [RULED, DIGEST],
        "support": place_digest(str(request.first_source)),
    }


def _template_text(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def report(findings: Findings, request: PredictRequest, notes: list[str]) -> str:
    """Renders the report. Its script is the same in every report, and the browser runs no other."""
    fitted = findings.fitted
    suspects, copies = fitted.suspects[:_MOST_DOUBTS], fitted.repeats[:_MOST_DOUBTS]
    doubted = [suspect.photo for suspect in suspects] + [copy for copy, _ in copies]
    script = "\n".join(['"use strict";', *map(_template_text, ("names.js", "corrections.js", "report.js"))])
    return _render(
        "report.html.jinja",
        findings,
        notes=notes,
        suspects=suspects,
        copies=copies,
        previews=_previews(fitted, doubted),
        other_rulings=_other_rulings(findings, request, doubted),
        doubtful=DOUBTFUL,
        job=_job(findings, request),
        style=_template_text("report.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def model_card(fitted: Fitted, keep_photos: bool) -> str:
    return _render("card.md.jinja", Findings(fitted), keep_photos=keep_photos)
