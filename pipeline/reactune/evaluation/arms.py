"""The arms of an evaluation: which model each is, and what it is sent."""

from dataclasses import dataclass, replace
from itertools import islice

from reactune.agent.budget import Budget
from reactune.agent.build import build_agent
from reactune.agent.loop import Agent
from reactune.agent.policies import CascadePolicy, ModelPolicy
from reactune.agent.student import base_agent, tuned_agent
from reactune.collection.teacher import scripted, teacher_agent
from reactune.config.agent import BudgetSettings
from reactune.config.evaluation import ArmName
from reactune.config.schema import Config
from reactune.config.thresholds import calibrated
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.serving.students import TunedStudent
from reactune.serving.switch import on_duty
from reactune.store.trajectories import read_trajectories
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.gateway.cascade import Cascade
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import ModelFolder, Servable

STUDENTS = ("tuned", "cascade")


@dataclass(frozen=True)
class Arm:
    name: str
    agent: Agent
    model: Servable | None = None
    """None for the teacher."""
    folder: ModelFolder | None = None
    """Of a student."""
    cascade: GatewaySettings | None = None
    """When a student's step goes to the teacher."""


def build_arm(name: ArmName, config: Config, work: Workdir) -> Arm:
    if name == "teacher":
        return Arm(name, teacher_agent(config))
    if name == "no_tools":
        return _without_tools(config, work)
    if name == "current":
        path, mode = (config.eval.current, "student") if config.eval.current else on_duty(config)
        folder, guarded = ModelFolder.open(path), mode != "student" and can_ask_teacher(config)
        cascade = calibrated(config.gateway, folder) if guarded else None
        return replace(student_arm(config, folder, cascade), name=name)
    folder = ModelFolder.open(work.model)
    if name in STUDENTS:
        cascade = calibrated(config.gateway, folder) if name == "cascade" else None
        return student_arm(config, folder, cascade)
    model = folder.base() if name == "base" else Servable(name, str(config.eval.large_model))
    return Arm(name, base_agent(_deployed(config), config, folder, _shots(config, work)), model)


def student_arm(config: Config, folder: ModelFolder, cascade: GatewaySettings | None = None) -> Arm:
    agent = tuned_agent(_deployed(config), config, folder)
    most_tokens = min(agent.settings.max_tokens, config.gateway.student_max_tokens)
    agent = replace(agent, settings=agent.settings.model_copy(update={"max_tokens": most_tokens}))
    name = "cascade" if cascade else "tuned"
    return Arm(name, agent, folder.tuned(config.serve.weights), folder, cascade)


def cascade_policy(
    arm: Arm, serve: ServeSettings, student: ModelPolicy, teacher: ModelPolicy
) -> CascadePolicy:
    """Run a cascade arm in Reactune's own loop, as the gateway would serve it.

    The cascade gets what a client would send: the whole prompt and history, with the teacher's
    request fields. It then takes out what the student absorbed.
    """
    assert arm.folder and arm.cascade
    tuned = TunedStudent(arm.folder, arm.cascade, serve, arm.agent.dialect.name)
    client = replace(arm.agent, send_prompt=True, thoughts="full", sampling=teacher.agent.sampling)
    return CascadePolicy(Cascade([tuned], arm.cascade), replace(student, agent=client), teacher)


def can_ask_teacher(config: Config) -> bool:
    if config.eval.command:
        return bool(config.gateway.upstream or config.teacher.base_url)
    return bool(config.teacher.base_url or scripted(config.teacher))


def _deployed(config: Config) -> Agent:
    """The limit on what the teacher may cost does not stop an open model."""
    agent = build_agent(config, {"temperature": config.gateway.student_temperature or 0})
    return replace(agent, budget=Budget(BudgetSettings(task_tokens=config.budget.task_tokens)))


def _without_tools(config: Config, work: Workdir) -> Arm:
    """What is known without any tool: to a live teacher, else to the base model."""
    live = bool(config.teacher.base_url)
    agent = teacher_agent(config) if live else _deployed(config)
    bare = replace(
        agent,
        environment=replace(agent.environment, tools=(), context=None),
        settings=agent.settings.model_copy(update={"dialect": "tools"}),
        examples=(),
    )
    return Arm("no_tools", bare, None if live else ModelFolder.open(work.model).base())


def _shots(config: Config, work: Workdir) -> list[Trajectory]:
    """Examples for an untuned model. A run without a call would teach it not to use tools."""
    if config.agent.examples or not config.eval.shots:
        return []
    runs = read_trajectories(work.curated)
    clean = (run for run in runs if run.calls and not any(step.masked for step in run.steps))
    return list(islice(clean, config.eval.shots))
