"""The agent as the small model plays it, before and after tuning."""

from collections.abc import Sequence
from dataclasses import replace

from reactune.agent.loop import Agent
from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.dialects import get_dialect
from reactune.dialects.constraints import constraint
from reactune.llm.client import Endpoint
from reactune_serve.base.errors import InputError
from reactune_serve.base.secrets import STUDENT_KEY_ENV
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.server import Server
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import ModelFolder


def base_agent(
    agent: Agent, config: Config, folder: ModelFolder, shots: Sequence[Trajectory]
) -> Agent:
    """The full prompt and examples, in the student's dialect."""
    dialect = folder.manifest.agent.dialect or config.student_dialect
    if dialect == RECORDED:  # The requests are another agent's, and nothing here shapes them.
        return agent
    settings = agent.settings.model_copy(update={"dialect": dialect})
    if config.serve.constrain:
        fields = constraint(get_dialect(dialect), agent.specs)
        agent = replace(agent, sampling=agent.sampling | fields)
    guesses = _second_guesses(config.serve)
    return replace(
        agent, settings=settings, examples=agent.examples or shots, second_guesses=guesses
    )


def tuned_agent(agent: Agent, config: Config, folder: ModelFolder) -> Agent:
    """What the model was trained on: no examples, and no prompt if it absorbed that."""
    kept = (folder.manifest.agent.prompt or config.format.prompt) != "drop"
    thoughts = folder.manifest.agent.thoughts or "full"
    agent = base_agent(agent, config, folder, ())
    return replace(agent, examples=(), send_prompt=kept, thoughts=thoughts)


def require_own_dialect(folder: ModelFolder) -> None:
    if folder.manifest.agent.dialect == RECORDED:
        raise InputError(
            f"{folder.path} was trained on another agent's requests, so Reactune's loop cannot run "
            f"it. Point that agent at: reactune gateway --mode student --model {folder.path}"
        )


def student_endpoint(server: Server) -> Endpoint:
    return Endpoint(server.base_url, server.model, api_key_env=STUDENT_KEY_ENV)


def _second_guesses(settings: ServeSettings) -> int:
    if settings.constrain or not settings.second_guesses:
        return 0
    if not choose_engine(settings).capabilities.continues_replies:
        return 0
    return settings.second_guesses
