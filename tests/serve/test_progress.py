from types import SimpleNamespace

from reactune_serve.base import progress


def test_the_time_left_waits_for_the_first_items_that_ran_together(monkeypatch, capsys):
    seconds = iter([0, 30, 60, 90, 120])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    with progress.meter("work", total=18, done=2, at_once=4) as meter:
        for _ in range(4):
            meter.advance()
    assert capsys.readouterr().err.splitlines() == [
        "work: 3/18",
        "work: 4/18",
        "work: 5/18",
        "work: 6/18, 0:06:00 left",
    ]
