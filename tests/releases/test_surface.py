"""A program that was written against a release must keep working. See tests/surface.py."""

import surface
from support import ROOT

LISTS = sorted((ROOT / "tests" / "frozen").glob("surface-*.txt"))
RELEASED = {fact for path in LISTS for fact in path.read_text("utf-8").splitlines()}


def missing(facts, *kinds):
    released = {fact for fact in RELEASED if fact.split()[0] in kinds}
    assert {fact.split()[0] for fact in released} == set(kinds)
    facts = set(facts)
    return sorted(fact for fact in released - facts if not requires_less(fact, facts))


def requires_less(released, facts):
    """An argument may become optional. It may not become required."""
    subject, found, _ = released.partition(" requires (")
    now = [fact for fact in facts if found and fact.startswith(subject + found)]
    return any(required(fact) <= required(released) for fact in now)


def required(fact):
    return set(fact.partition(" requires (")[2].removesuffix(")").split(", ")) - {""}


def test_a_new_required_argument_is_a_break_and_a_new_default_is_not():
    released = "python reactune.label requires (config, output, runs)"
    assert requires_less(released, {"python reactune.label requires (output, runs)"})
    assert not requires_less(released, {"python reactune.label requires (judge, output, runs)"})
    assert not requires_less(released, set())


def test_no_name_or_argument_is_gone():
    assert missing(surface.python_facts(), "python", "extra") == []


def test_no_command_or_flag_is_gone():
    assert missing(surface.command_facts(), "command") == []


def test_no_setting_or_choice_is_gone():
    assert missing(surface.setting_facts(), "setting") == []


def test_no_json_key_route_header_or_metric_is_gone(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert missing(surface.running_facts(tiny_model), "json", "route", "metric") == []


def test_the_keys_of_every_command_are_listed():
    def commands(kind):
        return {fact.split()[1] for fact in RELEASED if fact.startswith(f"{kind} ")}

    assert commands("json") == commands("command") - {"install"}  # It compiles for minutes.
