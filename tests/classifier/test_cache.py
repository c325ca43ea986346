import os
from contextlib import closing

import numpy as np
import pytest

from metashot.classifier.fit.model import Model
from metashot.classifier.photos.cache import PhotoCache
from metashot.data import progress
from tests.classifier.photos import photo
from tests.data.images.samples import png, write

pytestmark = pytest.mark.xdist_group("classifier")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METASHOT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_photo_is_embedded_once_wherever_it_lies_and_again_when_it_changes(classifier, tmp_path, monkeypatch):
    first, second = (png(photo(label, 9)).ljust(4000, b"\0") for label in (0, 1))
    expected, embedded, rows = classifier.predict_proba([photo(0, 9), photo(1, 9)]), [], Model.rows
    monkeypatch.setattr(Model, "rows", lambda *arguments: embedded.append(1) or rows(*arguments))
    for name in ("a.png", "b.png"):
        write(tmp_path / name, first)
        assert (classifier.predict_proba(tmp_path / name) == expected[0]).all()
    before = (tmp_path / "a.png").stat()
    write(tmp_path / "a.png", second)
    os.utime(tmp_path / "a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (classifier.predict_proba(tmp_path / "a.png") == expected[1]).all()
    assert (len(embedded), len(second)) == (2, before.st_size)


def test_it_keeps_backbones_apart_and_forgets_the_longest_unused_past_its_bound(cache, monkeypatch):
    monkeypatch.setenv("METASHOT_PHOTO_CACHE_MB", "0.5")
    with closing(PhotoCache("one")) as ours, closing(PhotoCache("other")) as theirs:
        for number in range(60):
            ours.put(f"photo {number}", np.full(5000, number), b"", b"")
            assert ours.get("photo 0")
        assert (ours.get("photo 1"), ours.get("photo 59")[0][0], theirs.get("photo 59")) == (None, 59, None)
    assert 0.4e6 < sum(path.stat().st_size for path in cache.iterdir()) <= 0.5e6


def test_a_damaged_cache_costs_only_time(classifier, cache, tmp_path, capsys):
    write(cache / "photos-2.sqlite", b"not a database" * 99)
    write(tmp_path / "a.png", png(photo(1, 9)))
    assert classifier.predict(tmp_path / "a.png").tolist() == ["dog"]
    assert capsys.readouterr().err.count("going on without the cache") == 1


def test_the_progress_bars_clock_starts_after_the_first_photo(monkeypatch):
    events, bar = [], progress.image_bar
    monkeypatch.setattr(progress, "image_bar", lambda *counts: events.append(counts) or bar(*counts))
    list(progress.with_progress(map(events.append, "ab"), 2))
    assert events == ["a", (2, 1), "b"]
