"""Turn a ReAct agent's successful runs into a small open model that does the same job.

The names in `__all__` are the public API. Each is imported on first use, so that importing the
package is quick and loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reactune.agent.environment import Environment
    from reactune.asking import ask
    from reactune.checkup import doctor
    from reactune.collecting.teacher import collect
    from reactune.config import Config, load_config
    from reactune.curation.labelling import label
    from reactune.curation.select import curate
    from reactune.dialects import get_dialect
    from reactune.estimating.stage import estimate
    from reactune.evaluation.calibration import calibrate
    from reactune.evaluation.stage import evaluate
    from reactune.formatting.examples import format_runs
    from reactune.formatting.export import export
    from reactune.importers.logs import import_logs
    from reactune.improving.stage import improve
    from reactune.jobs.launch import serve_jobs
    from reactune.knowledge.index import index
    from reactune.knowledge.searching import search
    from reactune.reporting import write_report
    from reactune.starter import init
    from reactune.store.records import read_records
    from reactune.store.trajectories import read_trajectories
    from reactune.switching.launch import gateway
    from reactune.switching.releases import gate, promote, rollback
    from reactune.switching.remote import switch
    from reactune.tasks import Task, read_tasks
    from reactune.trajectory import Call, Step, ToolSpec, Trajectory, UserTurn
    from reactune.verifying import verify
    from reactune.workflow import run, serve, train
    from reactune_serve.base.errors import InputError, ReactuneError

_MODULES = {
    "reactune.asking": ["ask"],
    "reactune.starter": ["init"],
    "reactune.checkup": ["doctor"],
    "reactune.estimating.stage": ["estimate"],
    "reactune.jobs.launch": ["serve_jobs"],
    "reactune.knowledge.index": ["index"],
    "reactune.knowledge.searching": ["search"],
    "reactune.agent.environment": ["Environment"],
    "reactune.collecting.teacher": ["collect"],
    "reactune.config": ["Config", "load_config"],
    "reactune.curation.labelling": ["label"],
    "reactune.curation.select": ["curate"],
    "reactune.dialects": ["get_dialect"],
    "reactune.evaluation.calibration": ["calibrate"],
    "reactune.evaluation.stage": ["evaluate"],
    "reactune.formatting.examples": ["format_runs"],
    "reactune.formatting.export": ["export"],
    "reactune.importers.logs": ["import_logs"],
    "reactune.improving.stage": ["improve"],
    "reactune.reporting": ["write_report"],
    "reactune.store.records": ["read_records"],
    "reactune.store.trajectories": ["read_trajectories"],
    "reactune.switching.launch": ["gateway"],
    "reactune.switching.releases": ["gate", "promote", "rollback"],
    "reactune.switching.remote": ["switch"],
    "reactune.tasks": ["Task", "read_tasks"],
    "reactune.trajectory": ["Call", "Step", "ToolSpec", "Trajectory", "UserTurn"],
    "reactune.verifying": ["verify"],
    "reactune.workflow": ["run", "serve", "train"],
    "reactune_serve.base.errors": ["InputError", "ReactuneError"],
}

__all__ = [
    "Call",
    "Config",
    "Environment",
    "InputError",
    "ReactuneError",
    "Step",
    "Task",
    "ToolSpec",
    "Trajectory",
    "UserTurn",
    "ask",
    "calibrate",
    "collect",
    "curate",
    "doctor",
    "estimate",
    "evaluate",
    "export",
    "format_runs",
    "gate",
    "gateway",
    "get_dialect",
    "import_logs",
    "improve",
    "index",
    "init",
    "label",
    "load_config",
    "promote",
    "read_records",
    "read_tasks",
    "read_trajectories",
    "rollback",
    "run",
    "search",
    "serve",
    "serve_jobs",
    "switch",
    "train",
    "verify",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'reactune' has no attribute {name!r}")
