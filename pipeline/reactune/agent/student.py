"""Adapts an agent to the small model, before and after tuning."""

from collections.abc import Sequence
from dataclasses import replace

from reactune.agent.loop import Agent
from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.dialects import get_dialect
from reactune.dialects.constraints import constraint
from reactune.dialects.terse import TERSE
from reactune.llm.client import Endpoint
from reactune.prompts.student_view import StudentView
from reactune_serve.base.errors import InputError
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import STUDENT_KEY_ENV
from reactune_serve.engines.server import Server
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.manifest import ValueRule
from reactune_serve.model.templates import tool_parser


def base_agent(
    agent: Agent, config: Config, folder: ModelFolder, shots: Sequence[Trajectory]
) -> Agent:
    """Return the agent for the untuned model: the full prompt, in the student's dialect.

    `shots` are used as examples if the agent has none of its own.
    """
    dialect = folder.manifest.agent.dialect or config.student_dialect
    if dialect == RECORDED:  # Another agent writes the requests, so nothing here applies.
        return agent
    settings = agent.settings.model_copy(update={"dialect": dialect})
    if config.serve.constrain:
        fields = constraint(get_dialect(dialect), agent.specs)
        agent = replace(agent, sampling=agent.sampling | fields)
    return replace(
        agent,
        settings=settings,
        examples=agent.examples or shots,
        second_guesses=0 if config.serve.constrain else config.serve.second_guesses,
    )


def tuned_agent(agent: Agent, config: Config, folder: ModelFolder) -> Agent:
    """Return the agent for the student, which sends requests like those it was trained on.

    They have no examples, and no prompt if the student was trained without one.
    """
    profile = folder.manifest.agent
    view = StudentView(profile.prompts, absorbs=(profile.prompt or config.format.prompt) == "drop")
    agent = base_agent(agent, config, folder, ())
    if view.is_terse and config.serve.constrain and profile.dialect != RECORDED:
        agent = replace(agent, sampling=agent.sampling | constraint(TERSE, agent.specs))
    return replace(
        agent,
        examples=(),
        view=view,
        thoughts=profile.thoughts or "full",
        grounding=grounding_rules(folder, config.serve),
        call_syntax=read_call_syntax(folder),
    )


def grounding_rules(folder: ModelFolder, settings: ServeSettings) -> dict[str, list[ValueRule]]:
    """Return the rules of each of the student's call types, or none without `serve.grounding`."""
    if not settings.grounding:
        return {}
    if not folder.manifest.agent.grounding:
        note(
            f"warning: serve.grounding does nothing, because {folder.path} has no rules for it. "
            "Add them with: reactune run"
        )
    return folder.manifest.agent.grounding


def read_call_syntax(folder: ModelFolder) -> str | None:
    """Return what `tool_parser` says of the student's chat template."""
    template = folder.tuned().template
    if template is None or not template.exists():
        return None
    return tool_parser(template.read_text(encoding="utf-8"))


def require_own_dialect(folder: ModelFolder) -> None:
    """Raise `InputError` if the student was trained on another agent's requests."""
    if folder.manifest.agent.dialect == RECORDED:
        raise InputError(
            f"{folder.path} was trained on another agent's requests, so Reactune's loop cannot run "
            f"it. Point that agent at: reactune gateway --mode student --model {folder.path}"
        )


def student_endpoint(server: Server) -> Endpoint:
    """Return a client for the model that `server` runs."""
    return Endpoint(server.base_url, server.model, api_key_env=STUDENT_KEY_ENV)
