"""Ways to fit a photo into a backbone's square, on validation photos. Several views count by their mean features.

The photos of the domains are nearly all square, so the oblong ones are cut from them or put together. An edge is the
outer sixth of a 3:2 photo.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image, ImageDraw, ImageOps
from sklearn.preprocessing import normalize

from benchmarks.photo_domains import DOMAINS, DRAWS, SHOTS, Classes, draws, paths_by_class, read, rows_of
from benchmarks.rows import Row, record
from metashot.backbones.public import DEFAULT
from metashot.classifier.fit.heads import Fitter, head_for
from metashot.classifier.fit.model import open_model
from metashot.classifier.photos.views import centre_of

JSON = flags.DEFINE_string("json", None, "Write the figures here.")
Paths = list[list[Path]]
_WIDTH, _HEIGHT = 384, 256


def _opened(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _changed(paths: Paths, change: Callable[[Image.Image], Image.Image], folder: Path) -> Paths:
    folder.mkdir()
    made = [[folder / f"{label}-{number}.png" for number in range(len(own))] for label, own in enumerate(paths)]
    for path, target in zip(chain(*paths), chain(*made), strict=True):
        change(_opened(path)).save(target)
    return made


def _at_an_edge(things: Paths, scene: Image.Image, folder: Path) -> Paths:
    """Writes photos of things at an edge.

    Each thing fills the width of the left or the right sixth of one scene, which moves a little.
    """
    random, side = np.random.default_rng(0), _WIDTH // 6

    def placed(thing: Image.Image) -> Image.Image:
        bleed, height = 0.03 * random.random(), random.uniform(0.4, 0.6)
        photo = ImageOps.fit(scene, (_WIDTH, _HEIGHT), bleed=bleed, centering=(0.5, height))
        corner = int(random.choice([0, _WIDTH - side])), int(random.integers(_HEIGHT - side))
        thing = thing.resize((side, side))
        photo.paste(thing, corner, thing if thing.mode == "RGBA" else None)
        return photo

    return _changed(things, placed, folder)


def _defects(folder: Path) -> Paths:
    """Writes twelve each of nothing, a dark scratch and a rusty spot, on a clear ground."""
    random, paths = np.random.default_rng(0), [[folder / f"{kind}{n}.png" for n in range(12)] for kind in range(3)]
    for kind, own in enumerate(paths):
        for path in own:
            mark, (first, second) = Image.new("RGBA", (64, 64)), random.integers(4, 20, 2).tolist()
            if kind == 1:
                ImageDraw.Draw(mark).line((first, 2, 64 - second, 62), "#202020", 4)
            elif kind == 2:
                ImageDraw.Draw(mark).ellipse((first, second, first + 36, second + 36), "#8b3a10")
            mark.save(path)
    return paths


def _mean(first: Classes, second: Classes) -> Classes:
    return [
        [one._replace(row=(one.row + other.row) / 2) for one, other in zip(ones, others, strict=True)]
        for ones, others in zip(first, second, strict=True)
    ]


def _framings(paths: Paths, is_oblong: bool, folder: Path) -> dict[str, Classes]:
    cropping, squeezing = open_model(None, None, whole_frame=False), replace(open_model(None, None), sees_centre=False)

    def view(change: Callable[[Image.Image], Image.Image]) -> Classes:
        return read(squeezing, _changed(paths, change, Path(tempfile.mkdtemp(dir=folder), "view")))

    framings = {"crop": read(cropping, paths), "squeeze": read(squeezing, paths)}
    framings["whole_and_centre"] = _mean(framings["squeeze"], view(centre_of))
    if is_oblong:
        framings["pad"] = view(lambda photo: ImageOps.pad(photo, (photo.width, photo.width), color="grey"))
        left = view(lambda photo: photo.crop((0, 0, photo.height, photo.height)))
        framings["two_ends"] = _mean(left, view(lambda photo: photo.crop((photo.width - photo.height, 0, *photo.size))))
    return framings


def _visits(classes: Classes, judge: Classes) -> Iterator[tuple[Classes, Classes]]:
    """Draws supports with their queries.

    The support of a class is its photos that `judge` finds nearest to a random one, as if taken on one visit.
    """
    for seed in range(DRAWS.value):
        random, support, queries = np.random.RandomState(seed), [], []
        for photos, judged in zip(classes, judge, strict=True):
            rows = normalize([photo.row for photo in judged])
            order = np.argsort(-rows @ rows[random.randint(len(rows))])
            support.append([photos[place] for place in order[:SHOTS]])
            queries.append([photos[place] for place in order[SHOTS:]])
        yield support, queries


def _accuracy(drawn: Iterator[tuple[Classes, Classes]]) -> float:
    scores = []
    for support, queries in drawn:
        (rows, labels), (asked, truth) = rows_of(support), rows_of(queries)
        head = _head(head_for(DEFAULT, None, len(labels), len(support)).method)
        scores.append(np.mean(np.argmax(head(rows, labels)(asked), 1) == truth))
    return 100 * float(np.mean(scores))


@cache
def _head(method: str) -> Fitter:
    return Fitter(head_for(DEFAULT, method).head())


def _measure(folder: Path) -> Iterator[Row]:
    domains = {name: paths_by_class(*domain[:2]) for name, domain in DOMAINS["val"].items()}
    apples, things = _opened(domains["groceries"][0][0]), domains["CIFAR-FS"][:5]
    table = Image.fromarray(np.random.default_rng(0).integers(150, 175, (24, 36), np.uint8)).convert("RGB")
    cut = _changed(domains["groceries"][::3], lambda photo: ImageOps.fit(photo, (255, 170)), folder / "cut")
    oblong = {
        "every third grocery, cut to 3:2": cut,
        "no defect, a scratch or a spot, at the edge of a plain surface": _at_an_edge(
            _defects(folder), table, folder / "a"
        ),
        "five CIFAR-FS classes, at the edge of a plain surface": _at_an_edge(things, table, folder / "b"),
        "five CIFAR-FS classes, at the edge of a crate of apples": _at_an_edge(things, apples, folder / "c"),
    }
    for name, paths in (domains | oblong).items():
        framings = _framings(paths, name in oblong, folder)
        yield {"photos": name, **{way: _accuracy(draws(classes, None)) for way, classes in framings.items()}}
        if name == "groceries":
            judge = _mean(framings["crop"], framings["squeeze"])
            scores = {way: _accuracy(_visits(classes, judge)) for way, classes in framings.items()}
            yield {"photos": "groceries, with a support of similar photos", **scores}


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record(_measure(Path(folder)), JSON.value, split="val", draws=DRAWS.value)


if __name__ == "__main__":
    app.run(main)
