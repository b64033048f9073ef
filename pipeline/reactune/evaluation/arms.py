"""Builds the arms of an evaluation: which model each one uses, and what that model is sent."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from reactune.agent.budget import Budget
from reactune.agent.build import build_agent
from reactune.agent.loop import Agent
from reactune.agent.policies import CascadePolicy, ModelPolicy
from reactune.agent.student import base_agent, tuned_agent
from reactune.collection.teacher import teacher_agent, uses_reference
from reactune.config.agent import BudgetSettings
from reactune.config.evaluation import ArmName
from reactune.config.schema import Config
from reactune.config.thresholds import with_calibrated_threshold
from reactune.config.workdir import Workdir
from reactune.core.trajectory import Trajectory
from reactune.serving.students import TunedStudent
from reactune.serving.switch import active_student
from reactune.store.trajectories import read_trajectories
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.gateway.cascade import Cascade
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import ModelFolder, Servable

STUDENTS = ("tuned", "cascade")
"""The arms that use the work folder's student, and that the gate gives a verdict on."""


@dataclass(frozen=True)
class Arm:
    """One setup to evaluate: an agent, and the model or models that write its steps."""

    name: str
    agent: Agent
    model: Servable | None = None
    """The open model to serve. It is None if only the teacher is asked."""
    folder: ModelFolder | None = None
    """The student's model folder. It is None for an untuned model and for the teacher."""
    cascade: GatewaySettings | None = None
    """In a cascade, the settings that decide when a student's step goes to the teacher."""

    @property
    def uses_teacher(self) -> bool:
        """Whether the teacher may write any of this arm's steps."""
        return self.model is None or self.cascade is not None


def build_arm(name: ArmName, config: Config, work: Workdir) -> Arm:
    """Return the arm that `name` stands for in `eval.arms`."""
    if name == "teacher":
        return Arm(name, teacher_agent(config))
    if name == "no_tools":
        return _no_tools_arm(config, work)
    if name == "current":
        return _current_arm(config)
    folder = ModelFolder.open(work.model)
    if name == "tuned":
        return student_arm(config, folder)
    if name == "cascade":
        return student_arm(config, folder, with_calibrated_threshold(config.gateway, folder))

    model = folder.base() if name == "base" else Servable(name, str(config.eval.large_model))
    agent = _open_model_agent(config)
    examples = []
    if config.eval.shots and not config.agent.examples:
        examples = _choose_examples(work.curated, config.eval.shots)
    return Arm(name, base_agent(agent, config, folder, examples), model)


def student_arm(config: Config, folder: ModelFolder, cascade: GatewaySettings | None = None) -> Arm:
    """Return the `tuned` arm for the student in `folder`, or with `cascade` the `cascade` arm."""
    agent = tuned_agent(_open_model_agent(config), config, folder)
    max_tokens = min(agent.settings.max_tokens, config.gateway.student_max_tokens)
    agent = replace(agent, settings=agent.settings.model_copy(update={"max_tokens": max_tokens}))
    name = "cascade" if cascade else "tuned"
    return Arm(name, agent, folder.tuned(config.serve.weights), folder, cascade)


def cascade_policy(
    arm: Arm, serve: ServeSettings, student: ModelPolicy, teacher: ModelPolicy
) -> CascadePolicy:
    """Return a policy that runs a cascade arm in Reactune's loop, as the gateway would serve it.

    The cascade gets what a client would send: the whole prompt and history, with the teacher's
    request fields. It then takes out what the student absorbed.
    """
    assert arm.folder and arm.cascade
    tuned = TunedStudent(arm.folder, arm.cascade, serve, arm.agent.dialect.name)
    client = replace(arm.agent, view=None, thoughts="full", sampling=teacher.agent.sampling)
    return CascadePolicy(Cascade([tuned], arm.cascade), replace(student, agent=client), teacher)


def can_ask_teacher(config: Config) -> bool:
    """Return whether a teacher can answer new requests. A replayed teacher cannot."""
    if config.eval.command:
        return bool(config.gateway.upstream or config.teacher.base_url)
    return bool(config.teacher.base_url or uses_reference(config.teacher))


def _current_arm(config: Config) -> Arm:
    """Return the arm for `eval.current` alone, or else for the student as the gateway serves it."""
    if config.eval.current:
        path, mode = config.eval.current, "student"
    else:
        path, mode = active_student(config)
    folder = ModelFolder.open(path)
    cascade = None
    if mode != "student" and can_ask_teacher(config):
        cascade = with_calibrated_threshold(config.gateway, folder)
    return replace(student_arm(config, folder, cascade), name="current")


def _no_tools_arm(config: Config, work: Workdir) -> Arm:
    """Return the arm that shows what a live teacher, or else the base model, knows by itself."""
    if config.teacher.base_url:
        agent, model = teacher_agent(config), None
    else:
        agent, model = _open_model_agent(config), ModelFolder.open(work.model).base()
    agent_without_tools = replace(
        agent,
        environment=replace(agent.environment, tools=(), context=None),
        settings=agent.settings.model_copy(update={"dialect": "tools"}),
        examples=(),
    )
    return Arm("no_tools", agent_without_tools, model)


def _open_model_agent(config: Config) -> Agent:
    """Return the agent for a model that we serve. Limits on the teacher's cost do not stop it."""
    agent = build_agent(config, {"temperature": config.gateway.student_temperature or 0})
    return replace(agent, budget=Budget(BudgetSettings(task_tokens=config.budget.task_tokens)))


def _choose_examples(curated: Path, count: int) -> list[Trajectory]:
    """Return examples for an untuned model. A run without a call would teach it to skip tools."""
    runs = read_trajectories(curated)
    suitable = (run for run in runs if run.calls and not any(step.masked for step in run.steps))
    return list(islice(suitable, count))
