"""How Anthropic's requests and replies are read as plain chat."""

import pytest

import provider_anthropic
import reactune
from provider import calling
from reactune.llm.prices import PriceList
from reactune_serve.protocols.anthropic import MESSAGES
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.replies import read_reply
from reactune_serve.protocols.requests import as_chat, as_chat_with_rules, teacher_only_field
from reactune_serve.protocols.usage import read_usage
from support import write_lines

QUESTION = {"role": "user", "content": "Fig?"}
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOL = {"name": "price", "input_schema": SCHEMA}
ASK = {"messages": [QUESTION], "tools": [TOOL]}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
IMAGE = {"type": "image", "source": {"type": "url", "url": "fig.png"}}
USAGE = {"prompt_tokens": 9, "completion_tokens": 4}


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def test_a_conversation_is_read_without_its_thinking_and_cache_marks():
    thinking = [{"type": "thinking", "thinking": "Hm."}, {"type": "redacted_thinking", "data": "x"}]
    calls = [{"type": "tool_use", "id": i, "name": "price", "input": {"name": "桃"}} for i in "abc"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("3"), text("euros")]},
        {"type": "tool_result", "tool_use_id": "b", "content": "busy", "is_error": True},
        {"type": "tool_result", "tool_use_id": "c"},
    ]
    turns = [
        {"role": "assistant", "content": [*thinking, text("Look."), *calls]},
        {"role": "user", "content": [*results, text("Be brief.")]},
    ]
    body = {"system": [text("Sell."), text("Smile.")], "messages": [QUESTION, *turns]}
    function = {"name": "price", "arguments": '{"name": "桃"}'}
    chat_calls = [{"id": i, "type": "function", "function": function} for i in "abc"]
    assert as_chat(MESSAGES, body)["messages"] == [
        {"role": "system", "content": "Sell.\nSmile."},
        QUESTION,
        {"role": "assistant", "content": "Look.", "tool_calls": chat_calls},
        {"role": "tool", "content": "3\neuros", "tool_call_id": "a"},
        {"role": "tool", "content": "Error: busy", "tool_call_id": "b"},
        {"role": "tool", "content": "", "tool_call_id": "c"},
        {"role": "user", "content": "Be brief."},
    ]


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ({"tool_choice": {"type": "auto"}, "output_config": {"effort": "low"}}, {}),
        ({"tool_choice": {"type": "none"}}, {"tool_choice": "none"}),
        ({"tool_choice": {"type": "tool", "name": "price"}}, {"tool_choice": {"name": "price"}}),
        (
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
        ({"tools": [TOOL | {"type": "custom", "strict": True}]}, {"strict_tools": ["price"]}),
        ({"output_config": {"format": FORMAT}}, {"response_format": FORMAT}),
        ({"output_format": FORMAT}, {"response_format": FORMAT}),
    ],
)
def test_reply_rules_are_read_and_left_to_the_student(fields, rules):
    chat = as_chat_with_rules(MESSAGES, ASK | fields)
    assert (chat["rules"], chat["tools"][0]["function"]["parameters"]) == (rules, SCHEMA)
    assert teacher_only_field(MESSAGES, ASK | fields) is None


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (user(IMAGE), "not_text"),
        (user({"type": "document", "source": {}}), "not_text"),
        (user({"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}), "not_text"),
        (user({"type": "mcp_tool_result", "tool_use_id": "a"}), "built_in_tool"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "built_in_tool"),
        (user("no block"), "unreadable_request"),
    ],
)
def test_what_plain_chat_cannot_hold_is_named(fields, reason):
    with pytest.raises(NotChatError, match=reason):
        as_chat(MESSAGES, ASK | fields)


def test_a_prefill_and_the_providers_own_work_are_for_the_teacher():
    prefill = {"messages": [QUESTION, {"role": "assistant", "content": "{"}]}
    assert teacher_only_field(MESSAGES, prefill) == "prefill"
    assert teacher_only_field(MESSAGES, ASK | {"mcp_servers": [{"name": "a"}]}) == "mcp_servers"


def test_a_stream_reads_as_its_whole_reply_and_one_that_broke_off_has_no_usage():
    message = calling("price", name="桃") | {
        "content": "Look here.",
        "reasoning_content": "Hm, so.",
    }
    whole = provider_anthropic.write({"model": "m"}, message, USAGE)
    events = [event.decode() for event in provider_anthropic.stream(whole)]
    assert read_reply("".join(events)) == read_reply(whole)
    assert read_reply(whole).message == message
    broken = read_reply("".join(events[:-4]))
    assert (broken.usage, broken.message["tool_calls"][0]["function"]["arguments"]) == (
        None,
        '{"nam',
    )
    failure = 'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'
    assert read_reply("".join(events[:3]) + failure) is None


@pytest.mark.parametrize("streamed", [False, True])
def test_another_programs_log_of_anthropic_bodies_imports(tmp_path, streamed):
    response = provider_anthropic.write({}, {"content": "It costs 3."}, USAGE)
    if streamed:
        response = b"".join(provider_anthropic.stream(response)).decode()
    record = {"path": MESSAGES, "request": ASK | {"system": "Sell."}, "response": response}
    reactune.import_logs([write_lines(tmp_path / "log.jsonl", [record])], tmp_path / "runs.jsonl")
    (run,) = reactune.read_trajectories(tmp_path / "runs.jsonl")
    assert (run.answer, run.usage.prompt_tokens) == ("It costs 3.", 9)
    assert [(tool.name, tool.parameters) for tool in run.tools] == [("price", SCHEMA)]


@pytest.mark.parametrize(
    ("settings", "per_million"),
    [
        ([], 100 * 3 + 700 * 0.3 + 150 * 3.75 + 50 * 6),
        (["cost.teacher_usd=[2, 9, 1, 4]"], 100 * 2 + 700 * 1 + 200 * 4),
        (["cost.teacher_usd=[2, 9, 1]"], 300 * 2 + 700 * 1),
    ],
)
def test_cache_writes_are_priced_by_how_long_they_are_kept(settings, per_million):
    cache = {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
    kept = {"cache_creation": {"ephemeral_1h_input_tokens": 50, "ephemeral_5m_input_tokens": 150}}
    usage = read_usage({"input_tokens": 100, "output_tokens": 0} | cache | kept)
    prices = PriceList.from_config(reactune.load_config(None, settings))
    assert prices.usd("claude-sonnet-4-5", usage) == pytest.approx(per_million / 1e6)
