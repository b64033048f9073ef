"""One contract for every engine, on SmolLM2 really tuned in the `tools` dialect.

vLLM runs when REACTUNE_TEST_VLLM names a `vllm`, and llama.cpp when REACTUNE_TEST_LLAMACPP names a
`llama-server`.
"""

import json
import os
import re

import httpx2
import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import reactune
from llama_server import LLAMA_SERVER, needs_llamacpp
from reactune.agent.grounding.checking import Grounding
from reactune.agent.grounding.reader import StudentReader
from reactune.agent.grounding.sources import Sources
from reactune.core.trajectory import UserTurn
from reactune.dialects.constraints import constraint, rules_constraint
from reactune.dialects.terse import TERSE
from reactune.prompts.clients import Client
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.manifest import ValueRule
from reactune_serve.protocols.next_best import (
    LOGPROB_FIELDS,
    continuation_request,
    list_alternatives,
)
from reactune_serve.protocols.replies import Reply, read_reply
from reactune_train.data import load_tokenizer
from reactune_train.examples import read_examples
from reactune_train.settings import TrainSettings
from support import fruit_run, spec, wait_for, write_runs

FRUITS = ["fig", "plum", "pear", "lime", "date", "melon", "apple", "mango"]
VLLM = os.environ.get("REACTUNE_TEST_VLLM")
needs_vllm = pytest.mark.skipif(not VLLM, reason="REACTUNE_TEST_VLLM is not set")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, smollm):
    path = tmp_path_factory.mktemp("contract")
    settings = ["format.dialect=tools", "format.thoughts=short", f"train.model={smollm}"]
    settings += ["train.chat_template=chatml-tools", "train.epochs=6", "train.rank=12"]
    config = reactune.load_config(None, [*settings, "train.dtype=float32"])
    runs = [fruit_run(fruit, str(3 + 7 * i)) for i, fruit in enumerate(FRUITS)]
    reactune.format_runs(write_runs(path / "runs.jsonl", runs), path / "chat.jsonl", config)
    reactune.train(path / "chat.jsonl", path / "model", config)
    return ModelFolder.open(path / "model")


@pytest.fixture(scope="module")
def second_folder(folder, smollm):
    path = folder.path.parent
    settings = [f"train.model={smollm}", "train.rank=20", "train.epochs=1"]
    config = reactune.load_config(None, [*settings, "train.dtype=float32"])
    reactune.train(path / "chat.jsonl", path / "second", config)
    return ModelFolder.open(path / "second")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((engine, weights), id=f"{engine}-{weights}", marks=marks)
        for engine, marks in [("embedded", ()), ("llamacpp", needs_llamacpp), ("vllm", needs_vllm)]
        for weights in ("merged", "adapter")
    ],
)
def server(request, folder):
    engine, weights = request.param
    settings = [f"engine={engine}", f"weights={weights}", "port=0", "max_model_len=512"]
    if command := {"vllm": VLLM, "llamacpp": LLAMA_SERVER}.get(engine):
        settings.append(f"command={command}")
    settings += ["speculate=4", "drafter=phrases"] if weights == "merged" else ["gguf_type=f32"]
    config = reactune.load_config(None, [f"serve.{setting}" for setting in settings])
    folders = [folder]
    if request.param == ("vllm", "adapter"):  # `serve` verifies each of the two adapters.
        folders.append(request.getfixturevalue("second_folder"))
    with reactune.serve([each.path for each in folders], config) as running:
        assert running.engine == engine
        yield running
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(running.base_url, trust_env=False)


@pytest.fixture
def of_the_engine(request):
    """For what does not depend on the weights, since an adapter is slow on a CPU."""
    if "adapter" in request.node.name:
        pytest.skip("this is tested on the merged model")


@pytest.fixture
def client(server):
    http = httpx2.Client(trust_env=False, timeout=300)
    with openai.OpenAI(base_url=server.base_url, api_key="none", http_client=http) as client:
        yield client


@pytest.fixture(scope="module")
def example(folder):
    return next(read_examples(folder.path.parent / "chat.jsonl"))


@pytest.fixture
def chat(client, server):
    def send(messages, **options):
        options = {"model": server.model, "temperature": 0, "max_tokens": 40} | options
        return client.chat.completions.create(messages=messages, **options)

    return send


def test_the_model_is_listed(client, server):
    assert server.model in [model.id for model in client.models.list()]


def test_prompts_are_those_of_training_token_for_token(server, folder, example):
    ours = load_tokenizer(TrainSettings(model=str(folder.path / "merged")))
    for (prompt, _), turn in zip(ours.steps(example), (2, 4), strict=True):
        body = {"model": server.model, "messages": example.chat()[:turn], "tools": example.tools}
        url = server.base_url.removesuffix("/v1") + "/tokenize"
        assert httpx2.post(url, json=body, trust_env=False).json()["tokens"] == prompt


@pytest.mark.usefixtures("of_the_engine")  # `serve` has checked that each adapter is served.
def test_verify_passes(server, folder):
    result = reactune.verify(folder.path, base_url=server.base_url)
    assert (result["passed"], len(result["checks"])) == (True, 4), result


@pytest.mark.usefixtures("of_the_engine")
def test_each_token_of_a_reply_has_its_log_probability(chat, example):
    reply = chat(example.chat()[:2], tools=example.tools, logprobs=True)
    scores = reply.choices[0].logprobs.content
    assert len(scores) == reply.usage.completion_tokens
    assert all(-1 < score.logprob <= 0 for score in scores)
    assert "fig" in "".join(score.token for score in scores)


def test_the_drafter_learns_a_reply_and_leaves_it_unchanged(request, server, chat):
    def accepted():
        page = httpx2.get(server.base_url.removesuffix("v1") + "metrics", trust_env=False).text
        return float(re.search(r"(?m)^vllm:spec_decode_num_accepted_tokens_total\S* (.+)", page)[1])

    if "vllm-merged" not in request.node.name:
        pytest.skip("this server has no drafter")
    asked = [{"role": "user", "content": "Write about the sea."}]
    replies = [chat(asked, max_tokens=20) for _ in range(3)]
    before = accepted()
    replies.append(chat(asked, max_tokens=20))
    assert len({reply.choices[0].message.content for reply in replies}) == 1
    wait_for(lambda: accepted() - before >= replies[0].usage.completion_tokens // 3, 30)


@pytest.mark.usefixtures("of_the_engine")
def test_a_next_best_reply(chat):
    asked = [{"role": "user", "content": "Price of fig"}]
    first = read_reply(chat(asked, **LOGPROB_FIELDS).model_dump())
    assert len(list_alternatives(first.logprobs, first.top_logprobs)) >= 3
    opening = first.logprobs[0][0]
    request = continuation_request({"messages": asked}, opening)
    rest = chat(request.pop("messages"), extra_body=request)
    assert (opening + rest.choices[0].message.content)[:10] == first.message["content"][:10]


@pytest.mark.usefixtures("of_the_engine")
@pytest.mark.parametrize("name", ["tools", "react", "json"])
def test_a_constraint_forces_a_call_that_the_model_would_not_write(server, client, name):
    dialect, tools = reactune.get_dialect(name), [spec("weigh", grams="boolean")]
    fields = constraint(dialect, tools)
    if name != "json":  # This model was never taught to start such a call.
        tag = json.loads(fields["structured_outputs"]["structural_tag"])
        tag["format"] |= {"at_least_one": True, "stop_after_first": True}
        fields["structured_outputs"]["structural_tag"] = json.dumps(tag)
    else:  # Nor to keep a thought short.
        fields["structured_outputs"]["json"]["anyOf"].pop()
        fields["structured_outputs"]["json"]["anyOf"][0]["properties"].pop("thought")
    asked = {"model": server.model, "messages": [{"role": "user", "content": "Price of fig"}]}
    asked |= {"temperature": 0, "max_tokens": 96, "extra_body": fields}
    text = client.chat.completions.create(**asked).choices[0].message.content
    assert [call.tool for call in dialect.parse(text, tools).calls] == ["weigh"], text


@pytest.mark.usefixtures("of_the_engine")
def test_a_requests_rules_force_replies_that_the_model_would_not_write(chat):
    dialect, tools = reactune.get_dialect("tools"), [spec("weigh", wet="boolean")]

    def write(rules):
        fields = rules_constraint(dialect, tools, rules)
        asked = [{"role": "user", "content": "Write about the sea."}]
        return chat(asked, extra_body=fields, max_tokens=160).choices[0].message.content

    schema = {"properties": {"mood": {"enum": ["glad"]}}, "required": ["mood"]}
    rules = {"response_format": {"type": "json_schema", "schema": schema}, "tool_choice": "none"}
    assert json.loads(write(rules)) == {"mood": "glad"}
    text = write({"tool_choice": "required", "parallel_tool_calls": False})
    assert [call.tool for call in dialect.parse(text, tools).calls] == ["weigh"], text
    rules["response_format"]["schema"] = {"type": "integer", "minimum": 2, "maximum": 1}
    with pytest.raises(openai.BadRequestError):
        write(rules)


@pytest.mark.usefixtures("of_the_engine")
def test_terse_rules_and_grounding_force_a_call_with_a_real_value(chat):
    tools = [spec("weigh", wet="boolean"), spec("price", name="string")]

    def write(fields):
        asked = [{"role": "user", "content": "Write about the sea."}]
        text = chat(asked, extra_body=fields, max_tokens=64).choices[0].message.content
        return [(call.tool, *call.arguments.values()) for call in TERSE.parse(text, tools).calls]

    forced = write(rules_constraint(TERSE, tools, {"tool_choice": {"name": "weigh"}}))
    assert forced in ([("weigh", True)], [("weigh", False)])
    rules = [ValueRule(tool="price", path=["name"], sources=["user"], max_units=1)]
    grounding = Grounding(rules, Sources([UserTurn(text="quince 桃")]))
    reader = StudentReader(Client(reactune.get_dialect("react"), tools), True, grounding)
    forced = write(reader.grounding_fields(Reply({"content": 'price(name="quinse")'})))
    assert forced in ([("price", "quince")], [("price", "桃")])


def test_a_tool_call_is_parsed_and_its_result_used(chat, example):
    messages = [example.chat()[0], {"role": "user", "content": "Price of kiwi"}]
    (choice,) = chat(messages, tools=example.tools).choices
    (call,) = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("price", {"name": "kiwi"})
    assert (choice.message.content, choice.finish_reason) == ("Look it up.", "tool_calls")
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "41"}]
    (choice,) = chat(messages, tools=example.tools).choices
    assert (choice.message.content, choice.finish_reason) == ("41", "stop")


@pytest.mark.usefixtures("of_the_engine")
def test_a_streamed_tool_call(chat, example):
    chunks = chat(example.chat()[:2], tools=example.tools, stream=True)
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert json.loads("".join(call.function.arguments or "" for call in calls)) == {"name": "fig"}


def test_completions_are_the_tuned_models_own(request, client, server, folder):
    def greedy(weights):
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        model = AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)
        output = model.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :]
        return tokenizer.decode(output, skip_special_tokens=True)

    if "llamacpp-merged" in request.node.name:
        pytest.skip("8-bit weights may choose another of two likely tokens")
    tokenizer = AutoTokenizer.from_pretrained(folder.path / "merged")
    prompt = "<|im_start|>user\nPrice of fig<|im_end|>\n<|im_start|>assistant\n"
    reply = client.completions.create(
        model=server.model, prompt=prompt, max_tokens=8, temperature=0
    )
    assert reply.choices[0].text == greedy(folder.path / "merged")
    assert reply.choices[0].text != greedy(folder.manifest.base_model)


@pytest.mark.usefixtures("of_the_engine")
def test_limits_stops_and_streams(chat, example):
    messages = example.chat()[:2]
    short = chat(messages, tools=example.tools, max_tokens=2)
    assert (short.choices[0].finish_reason, short.usage.completion_tokens) == ("length", 2)
    text = chat(messages, max_tokens=12).choices[0].message.content
    stop = text[4:9]
    stopped = chat(messages, stop=[stop]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == (text.partition(stop)[0], "stop")
    *chunks, last = chat(messages, stop=stop, stream=True, stream_options={"include_usage": True})
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == stopped.message.content
    assert (last.choices, last.usage.prompt_tokens > 0) == ([], True)


def test_a_seed_repeats_a_sample(request, chat):
    def sample(seed):
        asked = [{"role": "user", "content": "写一首诗"}]
        return chat(asked, temperature=1.5, seed=seed, max_tokens=8).choices[0].message.content

    if "vllm-merged" in request.node.name:
        pytest.skip("vLLM on a CPU garbles sampled replies under speculation; see for_sampling")
    assert sample(1) == sample(1) != sample(2)


def test_errors(chat):
    with pytest.raises(openai.BadRequestError, match="context length"):
        chat([{"role": "user", "content": "fig " * 600}])
    with pytest.raises(openai.NotFoundError):
        chat([{"role": "user", "content": "Hi"}], model="another")
