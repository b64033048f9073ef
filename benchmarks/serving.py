"""Times one tuned tables model in vLLM under each serving option, alone and under load."""

import argparse
import asyncio
import json
import time
from pathlib import Path
from statistics import median

import reactune
from reactune.agent.build import build_agent
from reactune.agent.loop import Agent
from reactune.agent.policies import ModelPolicy
from reactune.agent.student import student_endpoint, tuned_agent
from reactune_serve.base.json_values import Json
from reactune_serve.engines.server import Server, start_server
from reactune_serve.model.folder import ModelFolder

ROOT = Path(__file__).parents[1]
PLAIN = ["serve.engine=vllm", "serve.port=0", "serve.speculate=0"]
PLAIN += ["agent.max_steps=5", "agent.max_tool_errors=1"]
OPTIONS = {
    "merged": [],
    "ngram": ["serve.speculate=4", "serve.drafter=ngram"],
    "phrases": ["serve.speculate=4", "serve.drafter=phrases"],
    "adapter": ["serve.weights=adapter"],
    "no-prefix-caching": ["serve.prefix_caching=false"],
    "one-thread": ["serve.threads=1"],
}


async def measure(server: Server, agent: Agent, tasks: list[reactune.Task], alone: int) -> Json:
    """Run one task to warm up, then `alone` tasks one at a time, then the rest at once."""
    async with student_endpoint(server) as endpoint:
        student, (warm_up, *rest) = ModelPolicy(agent, endpoint, "student"), tasks
        await student.run(warm_up)
        single = [await student.run(task) for task in rest[:alone]]
        started = time.perf_counter()
        together = await asyncio.gather(*(student.run(task) for task in rest[alone:]))
        seconds = time.perf_counter() - started
    return {
        "seconds_alone": round(median(run.seconds or 0 for run in single), 2),
        "seconds_a_task_batched": round(seconds / len(together), 2),
        "right": sum(run.outcome == "success" for run in [*single, *together]),
        "errors": sum(run.outcome is None for run in [*single, *together]),
    }


def main() -> None:
    """Start a server for each chosen option, and print its times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A model folder of the tables example.")
    parser.add_argument("--alone", type=int, default=5)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--only", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    folder = ModelFolder.open(args.model)
    for name in args.only:
        settings = [*PLAIN, *args.set, *OPTIONS[name]]
        config = reactune.load_config(ROOT / "benchmarks" / "tables-react.yaml", settings)
        tasks = reactune.read_tasks(str(config.tasks.dev))[: 1 + args.alone + args.batch]
        agent = tuned_agent(build_agent(config), config, folder)
        log = folder.path.parent / "logs" / f"serving-{name}.log"
        with start_server(folder.tuned(config.serve.weights), config.serve, log) as server:
            figures = asyncio.run(measure(server, agent, tasks, args.alone))
        print(json.dumps({"option": name} | figures), flush=True)


if __name__ == "__main__":
    main()
