"""A new form or shape needs only its own module and an entry in a registry."""

from types import SimpleNamespace

import pytest

from reactune import import_logs, read_trajectories
from reactune.dialects.messages import BadRecordError
from reactune.importers import forms, shapes
from reactune.importers.traces import TRACE_FORMATS
from support import cli, read_lines, write_lines


def import_records(tmp_path, records):
    import_logs([write_lines(tmp_path / "log.jsonl", records)], tmp_path / "runs.jsonl")
    return list(read_trajectories(tmp_path / "runs.jsonl"))


def test_a_new_form_only_finds_the_messages(tmp_path, monkeypatch):
    def read_conversations(record):
        if not record["a"]:
            raise BadRecordError("the answer is empty")
        question = {"role": "user", "content": record["q"]}
        yield [question, {"role": "assistant", "content": record["a"]}]

    form = SimpleNamespace(
        NAME="Q&A", matches=lambda record: "q" in record, read_conversations=read_conversations
    )
    monkeypatch.setattr(forms, "FORMS", (form, *forms.FORMS))
    steps = "Action: Search[tin]\nObservation: a metal\nAction: Finish[metal]"
    good = {"q": "Tin?", "a": steps, "id": "r1", "reward": 1, "system": "Be brief."}
    (run,) = import_records(tmp_path, [good, {"q": "Zinc?", "a": ""}])
    assert (run.question, run.calls[0].observation, run.answer) == ("Tin?", "a metal", "metal")
    assert (run.origin.id, run.outcome, run.instructions) == ("r1", "success", "Be brief.")
    (reject,) = read_lines(tmp_path / "runs.jsonl.rejects.jsonl")
    assert (reject["line"], reject["cause"]) == (2, "the answer is empty")


def test_a_new_shape_is_read_in_chat_records_and_in_traces(tmp_path, monkeypatch):
    def convert(message):
        role = shapes.normalize_role(message["speaker"])
        yield {"role": role, "content": shapes.extract_text(message.get("text"))}

    shape = SimpleNamespace(matches=lambda message: "speaker" in message, convert=convert)
    monkeypatch.setattr(shapes, "SHAPES", (*shapes.SHAPES, shape))
    question, reply = {"speaker": "Human", "text": "Hi"}, {"speaker": "bot", "text": "Hello."}
    attributes = {"gen_ai.input.messages": [question], "gen_ai.output.messages": [reply]}
    for record in ({"messages": [question, reply]}, {"traceId": "t", "attributes": attributes}):
        (run,) = import_records(tmp_path, [record])
        assert (run.question, run.answer) == ("Hi", "Hello.")


@pytest.mark.parametrize(
    "module", [*forms.FORMS, *shapes.SHAPES, *TRACE_FORMATS], ids=lambda module: module.__name__
)
def test_matches_takes_any_object(module):
    keys = ["messages", "conversations", "content", "parts", "type", "data", "spans", "context"]
    assert module.matches({}) is False
    for value in (None, 7, "text", [], [None], {"a": 1}):
        assert isinstance(module.matches(dict.fromkeys(keys, value)), bool)


def test_a_form_names_its_own_keys_for_the_id_and_the_outcome(tmp_path, monkeypatch):
    def read_conversations(record):
        yield [{"role": "user", "content": record["q"]}, {"role": "assistant", "content": "Yes."}]

    form = SimpleNamespace(
        NAME="ticket",
        KEYS={"id": "ticket", "outcome": "resolved"},
        matches=lambda record: "ticket" in record,
        read_conversations=read_conversations,
    )
    monkeypatch.setattr(forms, "FORMS", (form, *forms.FORMS))
    labels = [{"resolved": True}, {"resolved": False}, {}]
    records = [{"ticket": f"T-{n}", "q": f"Is {n} sent?"} | label for n, label in enumerate(labels)]
    runs = import_records(tmp_path, records)
    assert [(run.origin.id, run.outcome) for run in runs] == [
        ("T-0", "success"),
        ("T-1", "failure"),
        ("T-2", "unverified"),
    ]
    shown = cli("show", tmp_path / "runs.jsonl", "--id", "T-1").stdout
    assert "Is 1 sent?" in shown and "Id in the log: T-1" in shown
