"""Builds the agent that a config describes."""

from reactune.agent.environment import load_environment
from reactune.agent.loop import Agent
from reactune.config.schema import Config
from reactune.importers.conversion import convert
from reactune.importers.rejects import Reject
from reactune.importers.sources import Source
from reactune.trajectory import Json, Trajectory
from reactune_serve.errors import InputError


def build_agent(config: Config, sampling: Json | None = None) -> Agent:
    """The agent with its full prompt and the examples of `agent.examples`."""
    agent = Agent(load_environment(config), config.agent, task_tokens=config.budget.task_tokens)
    agent.sampling = sampling or agent.sampling
    if path := config.agent.examples:
        examples: list[Trajectory] = []
        for _, entry in Source(path, (path,)).entries(config.logs):
            runs = convert(entry, path, {}, agent.specs)
            if isinstance(runs, Reject):
                raise InputError(f"{path}:{runs.line}: {runs.cause}. Fix or remove that example.")
            if faults := [step.malformed for run in runs for step in run.steps if step.malformed]:
                raise InputError(
                    f"{path}:{entry.line}: this example would teach a malformed step. "
                    f"{faults[0].detail}"
                )
            examples += runs
        agent.examples = examples
    return agent
