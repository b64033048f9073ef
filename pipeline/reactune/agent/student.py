"""The agent as the small model plays it, before and after tuning."""

from collections.abc import Sequence
from dataclasses import replace

from reactune.agent.loop import Agent
from reactune.config.schema import Config
from reactune.trajectory import Trajectory
from reactune_serve.folder import ModelFolder


def base_agent(
    agent: Agent, config: Config, folder: ModelFolder, shots: Sequence[Trajectory]
) -> Agent:
    """The full prompt and examples, in the student's dialect."""
    dialect = folder.manifest.agent.get("dialect", config.student_dialect)
    settings = agent.settings.model_copy(update={"dialect": dialect})
    return replace(agent, settings=settings, examples=agent.examples or shots)


def tuned_agent(agent: Agent, config: Config, folder: ModelFolder) -> Agent:
    """What the model was trained on: no examples, and no prompt if it absorbed that."""
    kept = folder.manifest.agent.get("prompt", config.format.prompt) == "keep"
    return replace(base_agent(agent, config, folder, ()), examples=(), send_prompt=kept)
