"""Builds the agent that a config describes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from reactune.agent.budget import Budget
from reactune.agent.environment import load_environment
from reactune.agent.loop import Agent
from reactune.config.data import LogSettings
from reactune.config.schema import Config
from reactune.core.trajectory import ToolSpec, Trajectory
from reactune.importers.conversion import convert_record
from reactune.importers.rejects import Reject
from reactune.importers.sources import LogSource
from reactune.llm.prices import PriceList
from reactune.tools.knowledge.searching import warm_up
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.usage import Usage


def build_agent(config: Config, sampling: Json | None = None) -> Agent:
    """Return the agent with its full prompt and the examples of `agent.examples`.

    If there is a knowledge folder, this also updates its index.
    """
    agent = Agent(
        load_environment(config),
        config.agent,
        write_tools=config.gateway.write_tools,
        budget=_shared_budget(config),
    )
    if config.knowledge.folder:
        warm_up(config.knowledge)
    if sampling:
        agent.sampling = sampling
    if config.agent.examples:
        agent.examples = _read_examples(config.agent.examples, config.logs, agent.specs)
    return agent


def _read_examples(
    path: Path, settings: LogSettings, tools: Sequence[ToolSpec]
) -> list[Trajectory]:
    """Read example runs from a log file, and refuse any that has a malformed step."""
    examples: list[Trajectory] = []
    for _, entry in LogSource(path, (path,)).read_entries(settings):
        runs = []
        for result in convert_record(entry, path, LogSettings(), tools):
            if isinstance(result, Reject):
                cause = f"{path}:{result.line}: {result.cause}"
                raise InputError(f"{cause}. Fix or remove that example.")
            runs.append(result.run)
        malformed = [step.malformed for run in runs for step in run.steps if step.malformed]
        if malformed:
            raise InputError(
                f"{path}:{entry.line}: this example would teach a malformed step. "
                f"{malformed[0].detail}"
            )
        examples += runs
    return examples


def _shared_budget(config: Config) -> Budget:
    """Return the budget that is kept on `config`, so that all stages of a command share it."""
    budget = config._budget
    if isinstance(budget, Budget) and budget.settings == config.budget:
        return budget
    price = None
    if config.teacher.base_url:  # A recorded or scripted teacher costs nothing.
        price = partial(
            PriceList.from_config(config).teacher_usd, config.teacher.model or "the teacher"
        )
        if config.budget.task_usd or config.budget.run_usd:
            # An unknown price must fail now, before anything is spent.
            price(Usage(prompt_tokens=1, completion_tokens=1))
    budget = config._budget = Budget(config.budget.model_copy(), price)
    return budget
