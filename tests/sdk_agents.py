"""One fruit seller, written with each real client. Only its base URL points at the gateway.

Every agent takes the gateway's address and a `Visit`, streams each reply, and returns its answer
to each user turn. A tool fails in the way that is usual for that client.
"""

import asyncio
import json
import subprocess
from dataclasses import dataclass

import agents
import anthropic
import openai
import pydantic_ai
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

agents.set_tracing_disabled(True)

MAX_STEPS = 6
TOOLS = {"price": "Get a price.", "buy": "Buy a fruit."}
PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


class Reply(BaseModel):
    text: str


@dataclass
class Visit:
    """One customer's conversation. The first `failures` look-ups of the price fail."""

    fruit: str
    price: str
    date: str
    customer: str
    order: str
    failures: int = 0

    @property
    def prompt(self):
        return (
            "You sell fruit. Look up each price, and buy only when the customer asks.\n"
            f"Today is {self.date}.\nThe customer is {self.customer}.\nKeep every answer short."
        )

    @property
    def turns(self):
        return [f"Price of {self.fruit}", self.order]

    def tools(self, error=RuntimeError):
        failures = iter(range(self.failures))

        def price(name: str) -> str:
            """Get a price."""
            if next(failures, None) is not None:
                raise error("busy")
            return {self.fruit: self.price}[name]

        def buy(name: str) -> str:
            """Buy a fruit."""
            return {self.fruit: "paid"}[name]

        return {"price": price, "buy": buy}


def agents_sdk(root, visit):
    """The Responses API, with a handoff and an output type."""

    async def converse():
        async with openai.AsyncOpenAI(base_url=f"{root}/v1", api_key="none") as client:
            model = agents.OpenAIResponsesModel("gpt-4o", client)
            tools = [agents.function_tool(tool) for tool in visit.tools().values()]
            seller = agents.Agent(
                "seller", instructions=visit.prompt, model=model, tools=tools, output_type=Reply
            )
            agent = agents.Agent("desk", instructions="Hand over.", model=model, handoffs=[seller])
            items, answers = [], []
            for turn in visit.turns:
                run = agents.Runner.run_streamed(agent, [*items, {"role": "user", "content": turn}])
                async for _ in run.stream_events():
                    pass
                items, agent = run.to_input_list(), run.last_agent
                answers.append(run.final_output.text)
            return answers

    return asyncio.run(converse())


def pydantic_agent(root, visit):
    """The output type becomes the tool `final_result`, and a tool call is required."""

    async def converse():
        model = OpenAIChatModel(
            "gpt-4o", provider=OpenAIProvider(base_url=f"{root}/v1", api_key="none")
        )
        tools = list(visit.tools(pydantic_ai.ModelRetry).values())
        agent = pydantic_ai.Agent(model, instructions=visit.prompt, tools=tools, output_type=Reply)
        history, answers = None, []
        async with agent:
            for turn in visit.turns:
                async with agent.run_stream(turn, message_history=history) as run:
                    answers.append((await run.get_output()).text)
                history = run.all_messages()
        return answers

    return asyncio.run(converse())


def langgraph(root, visit):
    """A graph of a model and its tools, whose checkpointer keeps the history."""
    tools = list(visit.tools().values())
    model = ChatOpenAI(base_url=f"{root}/v1", api_key="none", model="gpt-4o").bind_tools(tools)

    def seller(state):
        return {"messages": model.invoke([("system", visit.prompt), *state["messages"]])}

    builder = StateGraph(MessagesState)
    builder.add_node(seller).add_node(ToolNode(tools, handle_tool_errors=True))
    builder.add_edge(START, "seller").add_edge("tools", "seller")
    builder.add_conditional_edges("seller", tools_condition)
    graph = builder.compile(InMemorySaver())
    config = {"configurable": {"thread_id": "1"}, "recursion_limit": 2 * MAX_STEPS}
    answers = []
    for turn in visit.turns:
        chunks = graph.stream({"messages": [("user", turn)]}, config, stream_mode="messages")
        answers.append("".join(c.text for c, at in chunks if at["langgraph_node"] == "seller"))
    return answers


def anthropic_sdk(root, visit):
    """The prompt and the tools are cached, and so is the history up to its newest block."""
    cached = {"cache_control": {"type": "ephemeral"}}
    specs = [{"name": n, "description": d, "input_schema": PARAMETERS} for n, d in TOOLS.items()]
    specs[-1] |= cached
    system = [{"type": "text", "text": visit.prompt} | cached]
    tools, messages = visit.tools(), []

    def run_tool(call):
        block = {"type": "tool_result", "tool_use_id": call.id}
        try:
            return block | {"content": tools[call.name](**call.input)}
        except RuntimeError as error:
            return block | {"content": str(error), "is_error": True}

    def answer(client, turn):
        blocks = [{"type": "text", "text": turn}]
        for _ in range(MAX_STEPS):
            newest = {"role": "user", "content": [*blocks[:-1], blocks[-1] | cached]}
            with client.messages.stream(
                model="claude-sonnet-4-5",
                max_tokens=200,
                system=system,
                tools=specs,
                messages=[*messages, newest],
            ) as stream:
                text = "".join(stream.text_stream)
                reply = stream.get_final_message()
            messages.append({"role": "user", "content": blocks})
            messages.append({"role": "assistant", "content": reply.content})
            if reply.stop_reason != "tool_use":
                return text
            blocks = [run_tool(block) for block in reply.content if block.type == "tool_use"]

    with anthropic.Anthropic(base_url=root, api_key="none") as client:
        return [answer(client, turn) for turn in visit.turns]


def azure(root, visit):
    """The deployment is named in the path. The SDK's stream helper takes only strict tools."""
    strict = {"parameters": PARAMETERS | {"additionalProperties": False}, "strict": True}
    functions = [{"name": name, "description": text} | strict for name, text in TOOLS.items()]
    specs = [{"type": "function", "function": function} for function in functions]
    tools, messages = visit.tools(), [{"role": "system", "content": visit.prompt}]

    def run_tool(call):
        try:
            result = tools[call.function.name](**json.loads(call.function.arguments))
        except RuntimeError as error:
            result = f"Error: {error}"
        return {"role": "tool", "tool_call_id": call.id, "content": result}

    def answer(client, turn):
        messages.append({"role": "user", "content": turn})
        for _ in range(MAX_STEPS):
            with client.chat.completions.stream(model="shop", messages=messages, tools=specs) as s:
                message = s.get_final_completion().choices[0].message
            messages.append(message)
            if not message.tool_calls:
                return message.content
            messages.extend(run_tool(call) for call in message.tool_calls)

    with openai.AzureOpenAI(
        azure_endpoint=root, api_key="none", api_version="2024-10-21"
    ) as client:
        return [answer(client, turn) for turn in visit.turns]


def java_sdk(class_path, root, visit):
    """OpenAI's Java SDK, in benchmarks/java_client."""
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", class_path, "FruitSeller", f"{root}/v1"]
    command += [visit.prompt, visit.fruit, visit.price, str(visit.failures), *visit.turns]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()
