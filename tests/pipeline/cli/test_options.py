from reactune.cli.options import with_flags


def test_flags_come_after_overrides_and_only_none_is_left_out():
    flags = {"jobs.host": None, "jobs.port": 0}
    assert with_flags(["jobs.port=1"], flags) == ["jobs.port=1", "jobs.port=0"]
    assert with_flags(None, {}) == []
