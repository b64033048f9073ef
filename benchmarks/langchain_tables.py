"""Records a LangChain agent on the tables tasks, trains a student, and runs the agent on it.

The only change to the `AgentExecutor` is its base URL. Its teacher is the reference script.
"""

import argparse
import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
from langchain_classic.agents import AgentExecutor, create_react_agent
from langchain_core.prompts import PromptTemplate
from langchain_core.tools import Tool
from langchain_openai import ChatOpenAI

import reactune
from reactune.agent.checkers import exact
from reactune.agent.environment import load_environment
from reactune.evaluation.metrics import wilson
from reactune_serve.base.progress import meter

ROOT = Path(__file__).parents[1]
TEMPLATE = """Answer the question from the table. The answer is one cell, exactly as it stands.
You have these tools:

{tools}

Write your steps like this:

Question: the question to answer
Thought: what to do next
Action: one of [{tool_names}]
Action Input: the tool's input
Observation: the tool's result
... (repeat as needed)
Final Answer: the answer

Question: {input}
Thought:{agent_scratchpad}"""


def ask(base_url: str, environment: reactune.Environment, task: reactune.Task) -> str:
    """Run the LangChain agent on one task, and return its answer."""
    list_columns, look_up = environment.tools

    def lookup(query: str) -> str:
        try:
            return str(look_up(**json.loads(query), task=task))
        except (ValueError, TypeError, AttributeError) as error:
            return f"Error: {error}"

    tools = [
        Tool("columns", lambda table: list_columns(task), "List the table's columns."),
        Tool("lookup", lookup, 'Get a cell. Takes {"select": column, "where": {column: value}}.'),
    ]
    model = ChatOpenAI(base_url=base_url, api_key="none", model="gpt-4o")
    agent = create_react_agent(model, tools, PromptTemplate.from_template(TEMPLATE))
    executor = AgentExecutor(agent=agent, tools=tools, max_iterations=4, handle_parsing_errors=True)
    return str(executor.invoke({"input": task.question})["output"])


@contextmanager
def reference_teacher(tasks: list[reactune.Task]) -> Iterator[str]:
    """Serve a scripted teacher that follows each task's `gold`, and yield its base URL."""
    by_question = {task.question: task for task in tasks}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked = body["messages"][0]["content"].rpartition("\nQuestion: ")[2]
            question, _, scratchpad = asked.partition("\nThought:")
            gold = {key: by_question[question].gold[key] for key in ("select", "where")}
            last = scratchpad.rpartition("\nObservation: ")[2].removesuffix("\nThought: ")
            text = [
                "Action: columns\nAction Input: table",
                f"Action: lookup\nAction Input: {json.dumps(gold, ensure_ascii=False)}",
                f"Final Answer: {last}",
            ][scratchpad.count("\nObservation: ")]
            choice = {"delta": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(
                f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode()
            )

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def play(base_url: str, config: reactune.Config, tasks: list[reactune.Task], at_once: int) -> int:
    """Run the agent on the tasks, and return how many it gets right."""
    environment, right = load_environment(config), 0
    with ThreadPoolExecutor(at_once) as pool, meter("agent", len(tasks)) as progress:
        answers = pool.map(lambda task: ask(base_url, environment, task), tasks)
        for task, answer in zip(tasks, answers, strict=True):
            right += bool(exact(answer, task))
            progress.advance(f"{right} right")
    return right


def main() -> None:
    """Record the agent, train a student, and print how the agent does with that student."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=800)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--workdir", type=Path, default=Path("runs/langchain"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    settings = ["format.thoughts=full", "gateway.port=0", "gateway.student_max_tokens=96"]
    settings += [
        "gateway.student_timeout_s=300",
        "train.dev_share=0",
        *args.set,
    ]
    config, work = (
        reactune.load_config(ROOT / "benchmarks" / "tables-react.yaml", settings),
        args.workdir,
    )
    train = reactune.read_tasks(str(config.tasks.train))[: args.runs]
    held_out = reactune.read_tasks(getattr(config.tasks, args.split))[: args.questions]
    with reference_teacher(train) as config.gateway.upstream:
        if not (work / "imported.jsonl").exists():
            with reactune.gateway(config, work) as gateway:
                play(gateway.base_url, config, train, 4)
            reactune.import_logs([work / "traffic"], work / "imported.jsonl")
        reactune.label(work / "imported.jsonl", work / "runs.jsonl", config)
        reactune.curate(work / "runs.jsonl", work / "curated.jsonl", config)
        reactune.format_runs(work / "curated.jsonl", work / "examples.jsonl", config)
        training = reactune.train(work / "examples.jsonl", work / "model", config)
        config.gateway.mode, config.gateway.record = "student", work / "student-traffic"
        with reactune.gateway(config, work) as gateway:
            right = play(gateway.base_url, config, held_out, 16)
            stats = httpx2.get(
                gateway.base_url.removesuffix("v1") + "stats", trust_env=False
            ).json()
    result = {"tasks": len(held_out), "right": right, "interval": wilson(right, len(held_out))}
    result |= {"runs": training["examples"], "training_seconds": training["seconds"]}
    print(json.dumps(result | {key: stats[key] for key in ("requests", "escalations", "tokens")}))


if __name__ == "__main__":
    main()
