import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.core.trajectory import Call, Step, ToolSpec
from reactune.dialects import DIALECTS
from reactune.dialects.parse_command import describe_step
from reactune.dialects.values import ValueSyntaxError, read_value
from support import ROOT, cli, read_lines, spec

CASES = [
    case
    for name in ("replies.jsonl", "more-replies.jsonl")
    for case in read_lines(ROOT / "tests" / "cases" / name)
]
TOOLS = [
    spec("search", query="string"),
    spec("multiply", a="number", b="number"),
    spec("square", n="integer"),
    spec("now"),
    spec("Web Search", query="string"),
    ToolSpec(name="anything", parameters={"type": "object"}),
]


def search(query):
    return {"type": "action", "tool": "search", "arguments": {"query": query}}


def final(answer):
    return {"type": "final", "answer": answer}


def error(cause):
    return {"type": "error", "cause": cause}


def step_json(tool, arguments):
    return f'{{"thought": "t", "tool_names": "{tool}", "args_list": {{"{tool}": {arguments}}}}}'


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_reported_faults(case):
    reply = json.loads(case["text"]) if case["dialect"] == "tools" else case["text"]
    step = DIALECTS[case["dialect"]].parse(reply, [ToolSpec(**t) for t in case["tools"]])
    assert describe_step(step) in (case["expect"], case.get("also_right"))


ASK = "Action: search\nAction Input: "
REACT = [
    (ASK + "tin\nFinal Answer: 232", search("tin")),
    (ASK + "tin\nObserv", search("tin")),
    (ASK + "tin\nObservation", search("tin")),
    (ASK + "tin\nObservation:", search("tin")),
    (ASK + "Greenwich\nObservatory", search("Greenwich\nObservatory")),
    (ASK + "**bold** and `code`", search("**bold** and `code`")),
    (ASK + '"tin" or "lead"', search('"tin" or "lead"')),
    (ASK + "'tis the season", search("'tis the season")),
    (ASK + "2024", search("2024")),
    (ASK + "[citation needed] meaning", search("[citation needed] meaning")),
    (ASK + "```sql\nselect 1\nfrom t\n```", search("select 1\nfrom t")),
    (ASK + '{"query": "O\'Neill\'s “plays”：a，b"}', search("O'Neill's “plays”：a，b")),
    (ASK + '`{"query": "tin"}`', search("tin")),
    (ASK + '{query: "tin"}', search("tin")),
    (ASK + '{"query": "a\nObservation: b"}', search("a\nObservation: b")),
    (ASK + '"deepest lake in', error("incomplete")),
    (ASK + '{"query": "tin"', error("incomplete")),
    (ASK + '{"query": tru', error("incomplete")),
    (ASK + '{"query": 7}', error("invalid_arguments")),
    (ASK + '{"query": __import__("os")}', error("invalid_arguments")),
    (ASK, error("invalid_arguments")),
    ("**Action**: **search**\n**Action Input**: tin", search("tin")),
    ("### Action: search\n### Action Input: tin", search("tin")),
    ("Action: search Action Input: tin", search("tin")),
    ("Action: search\nThis should find it.\nAction Input: tin", search("tin")),
    ("Action: search (to find out)\nAction Input: tin", search("tin")),
    ("Action: Search\nAction Input: tin", search("tin")),
    ("Action: search engine\nAction Input: tin", error("unknown_tool")),
    ("Action: Web Search\nAction Input: tin", search("tin") | {"tool": "Web Search"}),
    ("Action: square\nAction Input: 12", {**search(""), "tool": "square", "arguments": {"n": 12}}),
    ("Action: square\nAction Input: twelve", error("invalid_arguments")),
    ("Action: now\nAction Input: None", {**search(""), "tool": "now", "arguments": {}}),
    ("Action: multiply\nAction Input: 3 times 4", error("invalid_arguments")),
    ("Action: None\nFinal Answer: hello", final("hello")),
    ("Action: Final Answer\nAction Input: hello", final("hello")),
    ("```\nThought: No tool.\nFinal Answer: hello\n```", final("hello")),
    ("```\nFinal Answer: Use:\n```py\nx\n```\n```", final("Use:\n```py\nx\n```")),
    ("Thought: No tool.\nFinal Answer: hello\n```", final("hello")),
    (f"Thought: It reads\n```\n{ASK}x\n```\nFinal Answer: hello", final("hello")),
    (f"Final Answer: Write\n```\n{ASK}x\n```", final(f"Write\n```\n{ASK}x\n```")),
    ("Final Answer: Plan\nAction: call the plumber", final("Plan\nAction: call the plumber")),
    (f"Final Answer: 4\nQuestion: And 5?\nThought: Hm.\n{ASK}5", final("4")),
    ("Final Answer: It ends with </think> alone.", final("It ends with </think> alone.")),
    ("Final Answer: Type\nO", final("Type\nO")),
    ("Final Answer:", error("incomplete")),
    (f"Perhaps\n{ASK}lead\nNo.\n</think>\n{ASK}tin", search("tin")),
    ("<think>Only thinking.</think>", error("empty")),
    ("Observation: 4\nFinal Answer: 4", error("no_action")),
    ("The answer is probably 4.", error("no_action")),
    ('Action:\n```json\n{"action": "search", "action_input": "tin"}\n```', search("tin")),
    ('```\n{"action": "search", "action_input": {"query": "tin"}}\n```', search("tin")),
    (
        'Action:\n```\n{"action": "Final Answer", "action_input": "a ```b```"}\n```',
        final("a ```b```"),
    ),
    ('Action:\n```\n{"action": "search", "action_input": "ti', error("incomplete")),
]
JSON = [
    (step_json("search", '{"query": "他说“好”，然后：走了"}'), search("他说“好”，然后：走了")),
    (step_json("search", "{“query”：“所谓“道”，是什么”}"), search("所谓“道”，是什么")),
    (step_json("search", '{"query": "tin"}').replace(":", "：").replace(",", "，"), search("tin")),
    (step_json("TaskCompleteTool", '{"answer": "```py\\n{x}\\n```"}'), final("```py\n{x}\n```")),
    (step_json("TaskCompleteTool", '{"answer": 36}'), final("36")),
    (step_json("search", '{"query": "tin"}') + step_json("now", "{}"), search("tin")),
    ("Use {braces} so: " + step_json("search", '{"query": "tin"}'), search("tin")),
    ('{"tool_names": ["search"], "args_list": {"query": "tin"}}', search("tin")),
    ('{"tool_names": "search", "args_list": {"now": {}}}', error("invalid_arguments")),
    ('{"thought": "t", "tool_names": "", "args_list": {}}', error("no_action")),
    (step_json("search", '{"query": "tin"}')[:-1], error("incomplete")),
    ("{" * 5000, error("incomplete")),
]
BRACKET = [
    ("Action 1: Search[Mercury [planet]]", search("Mercury [planet]")),
    ("Action: search[tin]\nObservation 1: [a]\nAction 2: Finish[b]", search("tin")),
    ("Action: search[tin] and then Finish[b]", search("tin")),
    ("Action：search【锡】", search("锡")),
    ("I should look.\nsearch[tin]", search("tin")),
    ("Action: finish[(0, 1] is half-open]", final("(0, 1] is half-open")),
    ('Action: Finish[{"a": 1}]', final('{"a": 1}')),
    ("Action: Finish[a [b] and", error("incomplete")),
    ("Action: Finish[]", error("invalid_arguments")),
    ("Action: multiply[3, 4]", error("invalid_arguments")),
    ("Action: None", error("no_action")),
    ("Thought 1: Hm.", error("no_action")),
]
NATIVE = [
    ("Hello.", final("Hello.")),
    ('<tool_call>{"name": "search", "arguments": {"query": "tin"}}</tool_call>', search("tin")),
    ('<tool_call>{"name": "search", "arguments": {"query": "ti', error("incomplete")),
    ("[TOOL_CALLS]search", error("no_action")),
    ({"content": None, "reasoning": "Hm."}, error("empty")),
    *(
        ({"tool_calls": [{"function": {"name": "search", "arguments": arguments}}]}, expected)
        for arguments, expected in [
            ('{"query": "tin"}', search("tin")),
            ({"query": "tin"}, search("tin")),
            (json.dumps('{"query": "tin"}'), search("tin")),
            ('{"query": "tin"', error("incomplete")),
            ("", error("invalid_arguments")),
        ]
    ),
]
KINDS = {"react": REACT, "json": JSON, "bracket": BRACKET, "tools": NATIVE}


@pytest.mark.parametrize(
    ("dialect", "reply", "expected"),
    [pytest.param(d, *case, id=f"{d}-{i}") for d in KINDS for i, case in enumerate(KINDS[d])],
)
def test_other_faults_of_the_same_kinds(dialect, reply, expected):
    assert describe_step(DIALECTS[dialect].parse(reply, TOOLS)) == expected


PIECES = ["\n", " ", "[", "]", "{", "}", '"', "'", "\\", "“", "”", "：", "**", "青岛", "a", "1"]
PIECES += ["\nAction: x", "\nObservation: y", "\nFinal Answer: z", "\nThought:", "\nObserv"]
texts = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.text(st.characters(codec="utf-8", exclude_characters="\r`~<")),
).map(str.strip)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
calls = st.one_of(
    texts.map(lambda query: Call(tool="search", arguments={"query": query})),
    st.dictionaries(texts, values, max_size=3).map(lambda a: Call(tool="anything", arguments=a)),
    st.just(Call(tool="now")),
)
call_steps = st.builds(lambda thought, call: Step(thought=thought, calls=[call]), texts, calls)
answer_steps = st.builds(lambda t, a: Step(thought=t, answer=a), texts, texts.filter(bool))


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
@given(step=call_steps | answer_steps)
def test_round_trip(dialect, step):
    if dialect.native and step.answer:
        step.thought = ""
    message = dialect.render(step, TOOLS)
    assert dialect.parse(message, TOOLS) == step
    assert not any(stop in message["content"] for stop in dialect.stop)


def test_parallel_native_calls_round_trip():
    step = Step(thought="Both.", calls=[Call(tool="now", id="a"), Call(tool="now", id="b")])
    assert DIALECTS["tools"].parse(DIALECTS["tools"].render(step, TOOLS), TOOLS) == step


@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize("name", ["react", "json", "bracket"])
def test_no_prefix_of_a_call_runs(name, cut_off):
    step = Step(
        thought="Go.", calls=[Call(tool="search", arguments={"query": 'all but [x] "y" {z}'})]
    )
    text = DIALECTS[name].render(step, TOOLS)["content"]
    for end in range(len(text)):
        assert DIALECTS[name].parse(text[:end], TOOLS, cut_off=cut_off).malformed, text[:end]


@pytest.mark.parametrize("text", [ASK + "all but", "Final Answer: It is"])
def test_a_length_stop_makes_undelimited_text_incomplete(text):
    react = DIALECTS["react"]
    assert react.parse(text, TOOLS, cut_off=True).malformed.cause == "incomplete"
    assert not react.parse(text + "\nObservation: it ran on", TOOLS, cut_off=True).malformed


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
@given(
    st.lists(
        st.sampled_from([*PIECES, ASK, "```", "<think>", "</think>", '"tool_names":', "search"])
    ).map("".join)
)
def test_any_text_is_exactly_one_of_three_outcomes(dialect, text):
    step = dialect.parse(text, TOOLS)
    assert [bool(step.calls), step.answer is not None, bool(step.malformed)].count(True) == 1


@given(values, st.booleans())
def test_valid_json_reads_as_json(value, ascii_only):
    text = json.dumps(value, ensure_ascii=ascii_only)
    assert read_value(text) == (value, len(text))


def test_deep_nesting_is_refused():
    with pytest.raises(ValueSyntaxError, match="nested"):
        read_value("[" * 5000)


def test_a_schema_cannot_make_the_parser_fetch_anything(teacher):
    tool = ToolSpec(name="t", parameters={"$ref": f"{teacher.url}/schema"})
    step = DIALECTS["react"].parse("Action: t\nAction Input: {}", [tool])
    assert "not part of it" in step.malformed.detail


def test_parse_command(tmp_path):
    tools = tmp_path / "tools.json"
    tools.write_text(json.dumps([{"type": "function", "function": TOOLS[0].model_dump()}]))
    native = {"tool_calls": [{"function": {"name": "search", "arguments": '{"query": "锡"}'}}]}
    for dialect, reply, expected in [
        ("react", ASK + "锡", search("锡")),
        ("tools", json.dumps(native), search("锡")),
        ("json", "", error("empty")),
    ]:
        result = cli("parse", "--dialect", dialect, "--tools", tools, stdin=reply)
        assert (result.returncode, json.loads(result.stdout)) == (0, expected)


PIECES = st.lists(st.sampled_from([*'ab []{}":,*\\【】~', "Action:", "Final Answer:", "None"])).map(
    "".join
)


@given(PIECES, PIECES, st.sampled_from(["price", "Finish", "None", "cost"]), st.booleans())
def test_the_quick_way_to_read_a_plain_step_agrees_with_the_full_one(thought, value, tool, listed):
    tools = [spec("price", name="string")] if listed else None
    for name, action in (
        ("bracket", f"Action: {tool}[{value}]"),
        ("react", f'Action: {tool}\nAction Input: {{"name": "{value}"}}'),
        ("react", f"Final Answer: {value}"),
    ):
        text = f"Thought: {thought}\n{action}"
        assert DIALECTS[name].parse(text, tools) == DIALECTS[name].parse(f" {text}", tools)
