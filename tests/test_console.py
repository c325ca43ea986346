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


def test_a_command_says_a_note_once_and_the_next_one_says_it_again(capsys):
    for _ in range(2):
        with console.each_note_once():
            for message in ("first", "second", "first"):
                console.note(message)
    assert capsys.readouterr().err == "Note: first\nNote: second\n" * 2
