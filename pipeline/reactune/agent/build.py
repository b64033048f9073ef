"""Builds the agent that a config describes."""

from functools import partial

from reactune.agent.budget import Budget
from reactune.agent.environment import load_environment
from reactune.agent.loop import Agent
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.importers.conversion import convert
from reactune.importers.rejects import Reject
from reactune.importers.sources import LogSource
from reactune.llm.prices import PriceList
from reactune.tools.knowledge.searching import get_ready
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.usage import Usage


def build_agent(config: Config, sampling: Json | None = None) -> Agent:
    """The agent with its full prompt and the examples of `agent.examples`."""
    agent = Agent(load_environment(config), config.agent, budget=_budget(config))
    if config.knowledge.folder:
        get_ready(config)
    agent.sampling = sampling or agent.sampling
    if path := config.agent.examples:
        examples: list[Trajectory] = []
        for _, entry in LogSource(path, (path,)).entries(config.logs):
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


def _budget(config: Config) -> Budget:
    """One for each config, so that the stages of a command share it."""
    budget = config._budget
    if not isinstance(budget, Budget) or budget.settings != config.budget:
        price = partial(PriceList.of(config).teacher_usd, config.teacher.model or "the teacher")
        paid = config.teacher.base_url
        if paid and (config.budget.task_usd or config.budget.run_usd):
            price(Usage(prompt_tokens=1, completion_tokens=1))  # Fail before anything is spent.
        budget = config._budget = Budget(config.budget.model_copy(), price if paid else None)
    return budget
