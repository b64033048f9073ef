"""Logs that are out of order, partly broken, or looser than their form's rules."""

import gzip
import json

import pytest

from logs import SPANS, otlp
from reactune import import_logs, read_trajectories
from reactune.dialects.messages import is_error
from support import cli_json, read_lines, write_lines

ASKED = {"role": "user", "content": "Hi"}
SAID = {"role": "assistant", "content": "Hello."}
CHAT = {"messages": [ASKED, SAID]}


@pytest.fixture
def imported(tmp_path):
    def run(log):
        if isinstance(log, str):
            (tmp_path / "log").write_text(log, encoding="utf-8")
        else:
            write_lines(tmp_path / "log", log)
        run.skipped = import_logs([tmp_path / "log"], tmp_path / "runs.jsonl")["skipped"]
        return list(read_trajectories(tmp_path / "runs.jsonl"))

    return run


def calling(name, arguments, result):
    call = {"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]


def span(trace, end, asked, said):
    attributes = {"gen_ai.input.messages": asked, "gen_ai.output.messages": [said]}
    return {"traceId": trace, "end_time": end, "name": "chat", "attributes": attributes}


def test_spans_that_come_newest_first_and_interleaved_are_one_run_each(imported):
    call, result = calling("price", {"name": "fig"}, "3")
    spans = [span(trace, 2, [result], SAID) for trace in "ab"]
    spans += [span(trace, 1, [ASKED | {"content": trace}], call) for trace in "ab"]
    found = [(r.question, r.calls[0].observation, r.answer) for r in imported(spans)]
    assert found == [("a", "3", "Hello."), ("b", "3", "Hello.")]


def test_one_bad_span_leaves_the_rest_of_its_export(imported, tmp_path):
    spans = [span("a", 1, [{"role": "ghost"}], SAID), span("b", 2, [ASKED], SAID)]
    assert [run.answer for run in imported([{"spans": spans}])] == ["Hello."]
    (reject,) = read_lines(tmp_path / "runs.jsonl.rejects.jsonl")
    assert "span 'chat'" in reject["cause"] and "ghost" in reject["cause"]


@pytest.mark.parametrize("indent", [None, 2])
def test_junk_in_a_list_costs_no_later_record(imported, indent):
    records = [json.dumps(r, indent=indent) for r in (CHAT, {"id": 1} | CHAT)]
    assert len(imported(f"[\n{records[0]},\nWARNING oops\n{records[1]}\n]")) == 2
    assert imported.skipped == 1


def test_records_on_one_line_are_told_apart(imported, tmp_path):
    first, second = imported(json.dumps([CHAT, CHAT, {"messages": "the third"}]))
    assert first.id != second.id
    assert "the third" in cli_json("show", tmp_path / "runs.jsonl.rejects.jsonl")["record"]


@pytest.mark.parametrize(
    "reply",
    [{"response": {"choices": [{"message": SAID}]}}, {"output": SAID}, {"completion": "Hello."}],
)
def test_a_reply_beside_the_messages_is_the_last_step(imported, reply):
    assert imported([{"messages": [ASKED]} | reply])[0].answer == "Hello."


@pytest.mark.parametrize("label", ["User: ", "Task: ", ""])
def test_plain_text_with_another_label_or_none(imported, label):
    run = "{}{}?\nThought: Look.\nAction: Search[x]\nObservation: y\nAction: Finish[y]\n\n"
    runs = imported(run.format(label, "Tin") + run.format(label, "Zinc"))
    assert [(r.question, r.answer) for r in runs] == [("Tin?", "y"), ("Zinc?", "y")]


@pytest.mark.parametrize("in_json", [False, True])
def test_plain_text_in_a_terminals_colours(imported, in_json):
    lines = ["Q: Tin?", "Thought: Look.", "Action: Find[x]", "Observation: y", "Final Answer: y"]
    plain = "".join(f"{line}\n" for line in lines) * 2
    coloured = "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in lines) * 2
    runs = imported([{"text": coloured}] if in_json else coloured)
    assert [(run.question, run.answer) for run in runs] == [("Tin?", "y")] * 2
    assert [run.turns for run in runs] == [run.turns for run in imported(plain)]


def test_a_chain_with_spaces_in_its_name(imported):
    log = "Q: Hi\n> Entering new SQL Agent Executor chain...\nFinal Answer: 3\n> Finished chain.\n"
    assert [(r.question, r.answer) for r in imported(log)] == [("Hi", "3")]


def test_tagged_calls_stay_calls_beside_a_final_answer(imported):
    texts = ['<tool_call>{"name": "now", "arguments": {}}</tool_call>', "noon", "Final Answer: 12"]
    roles = zip(["assistant", "tool", "assistant"], texts, strict=True)
    (run,) = imported([{"messages": [ASKED, *({"role": r, "content": t} for r, t in roles)]}])
    assert [call.tool for call in run.calls] == ["now"]


def test_a_failed_call_shapes_no_inferred_schema(imported):
    wrong = [*calling("cost", {}, "Error: no tool"), *calling("price", {"x": 1}, "Error: no x")]
    (run,) = imported([{"messages": [ASKED, *wrong, *calling("price", {"name": "a"}, "3"), SAID]}])
    assert [(tool.name, tool.parameters["required"]) for tool in run.tools] == [("price", ["name"])]


def test_schemas_of_older_drafts_are_read(imported):
    properties = {
        "pair": {"type": "array", "items": [{"type": "string"}], "required": True},
        "word": {"type": "str, optional", "pattern": r"\p{L}+"},
        "other": {"type": "any"},
    }
    (run,) = imported([CHAT | {"tools": [{"name": "f", "parameters": {"properties": properties}}]}])
    pair = {"type": "array", "prefixItems": [{"type": "string"}]}
    wanted = {"pair": pair, "word": {"type": "string"}, "other": {}}
    assert run.tools[0].parameters == {"properties": wanted, "required": ["pair"]}


def test_what_counts_as_a_tools_error():
    errors = ["An error occurred: 7", '{"status": "error"}', '{"success": false}', "错误码：500"]
    fine = ['{"failed": [], "passed": 3}', "错误码：0", '{"error": null}', '{"success": true}']
    assert [is_error(text) for text in errors + fine] == [True] * 4 + [False] * 4


def test_traces_on_one_line_get_ids_of_their_own(imported):
    other = json.loads(json.dumps(otlp(*SPANS)).replace('"traceId": "t"', '"traceId": "u"'))
    runs = imported([{"resourceSpans": otlp(*SPANS)["resourceSpans"] + other["resourceSpans"]}])
    assert len({run.id for run in runs}) == 2


def test_another_programs_fields_are_not_taken_for_the_gateways(imported):
    pair = {"request": {"messages": [ASKED]}, "response": {"choices": [{"message": SAID}]}}
    theirs = {"kind": "llm", "version": "1.2", "seconds": "1 s", "session": {"id": 1}}
    (run,) = imported([pair | theirs])
    assert (run.answer, run.steps[0].seconds) == ("Hello.", None)


def test_a_recording_with_a_gzipped_day_and_a_label_for_a_lost_reply(tmp_path):
    def day(text):
        request = {"messages": [ASKED | {"content": text}]}
        record = {"request": request, "response": {"choices": [{"message": SAID}]}}
        return json.dumps({"version": 1, "kind": "exchange"} | record).encode() + b"\n"

    (folder := tmp_path / "traffic").mkdir()
    (folder / "traffic-2026-01-01.jsonl.gz").write_bytes(gzip.compress(day("Old")))
    label = b'{"version": 1, "kind": "feedback", "response_id": "gone", "outcome": "success"}'
    (folder / "traffic-2026-01-02.jsonl").write_bytes(day("New") + label)
    counts = import_logs([folder], tmp_path / "runs")
    assert (counts["trajectories"], counts["skipped"]) == (2, 1)
