"""Canaries and replicas go by conversation. The student and the teacher are scripts."""

import random

from provider import Provider, calling
from reactune_serve.gateway.conversations import Conversations
from reactune_serve.gateway.recent import RecentTable
from scripted_student import CHAT, NATIVE, SYSTEM, outcome, write_model

HI = {"role": "user", "content": "hi"}


def script(greeting):
    def reply(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return "It is 3."
        return greeting if last["content"] == "hi" else calling("price", name="fig")

    return reply


def test_conversations_that_all_start_with_hi_are_divided_whole(start, paid):
    write_model("model")
    with Provider() as first, Provider() as second:
        paid.reply, first.reply, second.reply = map(script, ["Hello.", "Hi there.", "Welcome."])
        students = ["models=model", f"replicas=[{first.url}, {second.url}]", "verify=false"]
        http = start("mode=canary", "share=0.3", *students)
        histories = [[SYSTEM, HI] for _ in range(200)]
        servers = [set() for _ in histories]
        order = [*range(200)] * 3
        random.Random(0).shuffle(order)
        for number in order:
            messages, asked_before = histories[number], len(first.requests)
            response = http.post(CHAT, json=NATIVE | {"messages": messages})
            servers[number].add((outcome(response), len(first.requests) > asked_before))
            reply = response.json()["choices"][0]["message"]
            after = {"role": "user", "content": "Fig?"}
            if calls := reply.get("tool_calls"):
                after = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "3"}
            messages += [reply, after]
    assert {len(each) for each in servers} == {1}
    on_replicas = [servers.count({("student", is_first)}) for is_first in (True, False)]
    assert 40 <= sum(on_replicas) <= 80
    assert min(on_replicas) >= 10


def opened(conversations, reply, path=CHAT, body=None):
    position = conversations.locate(path, body or {"messages": [SYSTEM, HI]}, "run")
    conversations.remember(position, reply)
    return position.key


def test_a_conversation_is_found_although_its_client_rewrites_it():
    conversations = Conversations()
    replies = [calling(tool, name="fig") for tool in ("price", "price", "buy")]
    keys = [opened(conversations, reply) for reply in replies]
    assert (keys[0], len(set(keys))) == ("run", 3)

    def key_of(*messages):
        result = {"role": "tool", "content": "3"}
        return conversations.locate(CHAT, {"messages": [*messages, result]}, "new slots").key

    assert key_of({"role": "system", "content": "It is later."}, HI, replies[1]) == keys[1]
    assert key_of(HI, replies[1]) == keys[1]  # A retry.
    assert key_of(replies[0]) == keys[0]  # The history was shortened.
    assert key_of(HI, calling("buy", name="fig")) == keys[2]  # The call has another id.
    assert key_of(HI, calling("unseen")) == "new slots"


def test_conversations_are_followed_in_other_protocols_and_after_a_fixed_greeting():
    greeting, reply = ({"role": "assistant", "content": text} for text in ("Welcome.", "Yes?"))
    for path, field in (("/v1/responses", "input"), ("/v1/messages", "messages")):
        conversations = Conversations()
        keys = [opened(conversations, reply, path, {field: [greeting, HI]}) for _ in range(2)]
        later = {field: [greeting, HI, reply, {"role": "user", "content": "Fig?"}]}
        assert [conversations.locate(path, later, "run").key for _ in keys] == keys
        assert keys[0] != keys[1]


def test_a_client_that_grows_one_prompt_keeps_its_run_key():
    conversations, reply = Conversations(), {"role": "assistant", "content": "Action: price"}
    body = {"messages": [HI], "stop": ["\nObservation"]}
    assert {opened(conversations, reply, body=body) for _ in range(3)} == {"run"}


def test_a_full_table_forgets_what_was_put_longest_ago():
    table = RecentTable(5, len)
    for key, value in (("a", "xx"), ("b", "xx"), ("a", "x"), ("c", "xxx")):
        table.put(key, value)
    assert [table.get(key) for key in "abc"] == ["x", None, "xxx"]
