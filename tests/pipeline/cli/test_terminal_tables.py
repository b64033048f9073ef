from reactune.cli.printing import print_table

HEADINGS = ["", "teacher", "large", "base", "tuned", "cascade"]
ROW = ["Infrastructure errors", *["300/300 (100%)"] * 5]


def test_a_table_in_a_log_keeps_each_row_on_one_line(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    print_table(HEADINGS, [ROW], stderr=False)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert " ".join(ROW) in lines


def test_a_narrow_terminal_loses_no_digit(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "44")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    print_table(HEADINGS, [ROW], stderr=False)
    shown = capsys.readouterr().out
    assert "…" not in shown
    assert shown.count("3") == 10
