import time

from metashot.utils import console


def test_only_work_that_lasts_is_named(capsys, monkeypatch):
    with console.waiting("Quick work"):
        pass
    monkeypatch.setattr(console, "_SECONDS_IN_SILENCE", 0)
    with console.waiting("Slow work"):
        while not (said := capsys.readouterr().err):
            time.sleep(0.01)
    assert said + capsys.readouterr().err == "Slow work…\n"
