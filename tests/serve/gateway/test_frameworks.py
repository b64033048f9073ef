"""Real agents, with only their base URL set: recorded, trained on, then served by the student."""

import json

import httpx2
import openai
import pytest
import smolagents
from langchain.agents import create_agent
from langchain_classic.agents import AgentExecutor, create_react_agent
from langchain_core.prompts import PromptTemplate
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import reactune
from provider import Provider, calling
from support import cli_json, write_lines
from tiny import save_tiny_model

PRICES = {"fig": "3", "plum": "7", "kiwi": "5", "桃": "9", "lime": "4"}
TEMPLATE = """Answer with these tools:
{tools}

Question: what is asked
Action: one of [{tool_names}]
Action Input: its input
Observation: its result
Final Answer: the answer

Question: {input}
Thought:{agent_scratchpad}"""
JSON_PROMPT = (
    'price: Get a price. paramDescription: [{"name": "name", "type": "String"}]\n'
    'Reply with {"thought": "", "tool_names": "", "args_list": {}}. End with TaskCompleteTool.'
)


def price(name: str) -> str:
    """Get a price.

    Args:
        name: the fruit
    """
    return PRICES[name]


def classic_langchain(url, question):
    model, tools = ChatOpenAI(base_url=url, api_key="none", model="gpt-4o"), [tool(price)]
    agent = create_react_agent(model, tools, PromptTemplate.from_template(TEMPLATE))
    return AgentExecutor(agent=agent, tools=tools).invoke({"input": question})["output"]


def langgraph(url, question):
    model = ChatOpenAI(base_url=url, api_key="none", model="gpt-4o", streaming=True)
    agent = create_agent(model, [price], system_prompt="Sell fruit.")
    return agent.invoke({"messages": [("user", question)]})["messages"][-1].text


def smol(url, question):
    model = smolagents.OpenAIServerModel("gpt-4o", api_base=url, api_key="none")
    agent = smolagents.ToolCallingAgent([smolagents.tool(price)], model, verbosity_level=0)
    return agent.run(question, max_steps=3)


def openai_sdk(url, question):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "price", "parameters": schema}}]
    messages = [{"role": "user", "content": question}]
    with openai.OpenAI(base_url=url, api_key="none") as client:
        for _ in range(3):
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
            messages.append(message := reply.choices[0].message)
            for call in message.tool_calls or ():
                result = price(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if not message.tool_calls:
                return message.content


def plain_http(url, question):
    messages = [{"role": "system", "content": JSON_PROMPT}, {"role": "user", "content": question}]
    for _ in range(3):
        body = {"model": "gpt-4o", "messages": messages}
        reply = httpx2.post(f"{url}/chat/completions", json=body, trust_env=False, timeout=60)
        message = reply.json()["choices"][0]["message"]
        ((name, arguments),) = json.loads(message["content"])["args_list"].items()
        if name == "TaskCompleteTool":
            return arguments["answer"]
        messages += [message, {"role": "user", "content": price(**arguments)}]


AGENTS = dict(
    zip(PRICES, [classic_langchain, langgraph, smol, openai_sdk, plain_http], strict=True)
)


def teach(body):
    asked = json.dumps([m for m in body["messages"] if m["role"] != "system"], ensure_ascii=False)
    fruit = next(fruit for fruit in PRICES if f"Price of {fruit}" in asked)
    agent, answer = AGENTS[fruit], PRICES[fruit]
    first = len(body["messages"]) < 3 and f"Observation: {answer}" not in asked
    if agent is classic_langchain:
        return (
            f" Look.\nAction: price\nAction Input: {fruit}" if first else f"Final Answer: {answer}"
        )
    if agent is plain_http:
        name, given = (
            ("price", {"name": fruit}) if first else ("TaskCompleteTool", {"answer": answer})
        )
        return json.dumps({"tool_names": name, "args_list": {name: given}})
    if first:
        return calling("price", name=fruit)
    return calling("final_answer", answer=answer) if agent is smol else answer


@pytest.fixture(scope="module", params=["terse=false", "terse=true"])
def work(request, tmp_path_factory, warm_start):
    work = tmp_path_factory.mktemp("frameworks")
    tiny_model = save_tiny_model(work / "base", sharpness=3)
    tasks = [
        {"question": f"Price of {fruit}", "answer": answer} for fruit, answer in PRICES.items()
    ]
    settings = [f"tasks.train={write_lines(work / 'tasks.jsonl', tasks)}", "format.prompt=drop"]
    settings += [f"train.model={tiny_model}", "train.chat_template=chatml-tools", "train.rank=64"]
    settings += ["train.epochs=200", "train.learning_rate=0.005", "train.batch_runs=5"]
    settings += ["train.checkpoint_steps=1000", "gateway.port=0", f"format.{request.param}"]
    with Provider() as paid:
        paid.reply = teach
        config = reactune.load_config(None, [*settings, f"gateway.upstream={paid.url}"])
        with reactune.gateway(config, work) as gateway:
            for fruit, agent in AGENTS.items():
                assert agent(gateway.base_url, f"Price of {fruit}") == PRICES[fruit]
    reactune.import_logs([work / "traffic"], work / "imported.jsonl")
    reactune.label(work / "imported.jsonl", work / "runs.jsonl", config)
    assert reactune.curate(work / "runs.jsonl", work / "kept.jsonl", config)["kept"] == 5
    agent = reactune.format_runs(work / "kept.jsonl", work / "examples.jsonl", config)["agent"]
    assert [prompt["terse"] for prompt in agent["prompts"]] == [config.format.terse] * 5
    assert reactune.train(work / "examples.jsonl", work / "model", config)["examples"] == 5
    return work


@pytest.fixture(scope="module")
def switched(work):
    with Provider() as paid:
        settings = [f"gateway.upstream={paid.url}", "gateway.port=0", "gateway.mode=cascade"]
        config = reactune.load_config(None, [*settings, "serve.engine=embedded"])
        with reactune.gateway(config, work) as gateway:
            yield gateway.base_url, paid


def test_each_agents_run_is_rebuilt(work):
    runs = list(reactune.read_trajectories(work / "runs.jsonl"))
    assert [run.origin.dialect for run in runs] == ["react", "tools", "tools", "tools", "json"]
    for run, (fruit, answer) in zip(runs, PRICES.items(), strict=True):
        (call,) = run.calls
        assert (call.arguments, call.observation) == ({"name": fruit}, answer)
        assert (run.question, run.answer, run.outcome) == (f"Price of {fruit}", answer, "success")
        assert [(tool.name, tool.inferred) for tool in run.tools] == [("price", False)]


@pytest.mark.parametrize("fruit", PRICES, ids=[agent.__name__ for agent in AGENTS.values()])
def test_the_same_agent_runs_on_the_student_alone(switched, fruit):
    url, paid = switched
    paid.requests.clear()
    assert (AGENTS[fruit](url, f"Price of {fruit}"), paid.requests) == (PRICES[fruit], [])


def test_run_takes_a_recording_to_a_report(start, paid, tiny_model):
    def reply(body):
        first = "Observation: 3" not in body["messages"][0]["content"]
        return " Look.\nAction: price\nAction Input: fig" if first else "Final Answer: 3"

    paid.reply, url = reply, start().v1
    for n in range(10):
        classic_langchain(url, f"Price of fig {n}")
    settings = ["logs.files=traffic", "curate.keep_unverified=true", f"train.model={tiny_model}"]
    settings += ["format.prompt=drop", "agent.max_tokens=8", "serve.engine=embedded"]
    report = cli_json("run", *(part for setting in settings for part in ("--set", setting)))
    base, tuned = report["arms"]["base"], report["arms"]["tuned"]
    assert (report["mode"], tuned["tasks"], report["training"]["examples"]) == ("steps", 4, 6)
    assert tuned["prompt_tokens"] < base["prompt_tokens"] / 2
