"""Builds the agent that a config describes."""

from reactune.agent.environment import load_environment
from reactune.agent.loop import Agent
from reactune.config.schema import Config
from reactune.importers.logs import read_log
from reactune.trajectory import Json, Trajectory
from reactune_serve.errors import InputError


def build_agent(config: Config, sampling: Json | None = None) -> Agent:
    """The agent with its full prompt and the examples of `agent.examples`."""
    agent = Agent(load_environment(config), config.agent, task_tokens=config.budget.task_tokens)
    agent.sampling = sampling or agent.sampling
    if path := config.agent.examples:
        examples = []
        for item in read_log(path, agent.specs):
            if not isinstance(item, Trajectory):
                raise InputError(f"{path}:{item.line}: {item.cause}. Fix or remove that example.")
            if faults := [step.malformed for step in item.steps if step.malformed]:
                raise InputError(
                    f"{path}:{item.origin.line}: this example would teach a malformed step. "
                    f"{faults[0].detail}"
                )
            examples.append(item)
        agent.examples = examples
    return agent
