"""Turn a ReAct agent's successful runs into a small open model that does the same job.

The names in `__all__` are the public API. Each is imported on first use, so that importing the
package is quick and loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reactune.agent.environment import Environment
    from reactune.collection.teacher import collect
    from reactune.config import Config, load_config
    from reactune.core.trajectory import Call, Step, ToolSpec, Trajectory, UserTurn
    from reactune.curation.labelling import label
    from reactune.curation.select import curate
    from reactune.dialects import get_dialect
    from reactune.evaluation.calibration import calibrate
    from reactune.evaluation.stage import evaluate
    from reactune.formatting.examples import format_runs
    from reactune.formatting.export import export
    from reactune.importers.gateway_files import read_recording
    from reactune.importers.logs import import_logs
    from reactune.reporting import write_report
    from reactune.serving.convert import convert
    from reactune.serving.install import install
    from reactune.serving.jobs.launch import serve_jobs
    from reactune.serving.serve import serve, serve_untuned
    from reactune.serving.switch import switch
    from reactune.serving.verify import verify
    from reactune.store.records import read_records
    from reactune.store.tasks import Task, read_tasks
    from reactune.store.trajectories import read_trajectories
    from reactune.tools.knowledge.index import index
    from reactune.tools.knowledge.searching import search
    from reactune.tools.state import State
    from reactune.workflows.ask import ask
    from reactune.workflows.audit.stage import audit
    from reactune.workflows.doctor import doctor
    from reactune.workflows.estimate.stage import estimate
    from reactune.workflows.forgetting.stage import forget
    from reactune.workflows.improve.stage import improve
    from reactune.workflows.init import init
    from reactune.workflows.live.commands import calibrate_shadow, gate_live
    from reactune.workflows.live.gateway import gateway
    from reactune.workflows.promote import gate, promote, rollback
    from reactune.workflows.reviewing.launch import review
    from reactune.workflows.run import run, train
    from reactune_serve.base.errors import InputError, ReactuneError

# The module of each public name. The imports above tell type checkers the same.
_NAMES_BY_MODULE = {
    "reactune.agent.environment": ["Environment"],
    "reactune.collection.teacher": ["collect"],
    "reactune.config": ["Config", "load_config"],
    "reactune.core.trajectory": ["Call", "Step", "ToolSpec", "Trajectory", "UserTurn"],
    "reactune.curation.labelling": ["label"],
    "reactune.curation.select": ["curate"],
    "reactune.dialects": ["get_dialect"],
    "reactune.evaluation.calibration": ["calibrate"],
    "reactune.evaluation.stage": ["evaluate"],
    "reactune.formatting.examples": ["format_runs"],
    "reactune.formatting.export": ["export"],
    "reactune.importers.gateway_files": ["read_recording"],
    "reactune.importers.logs": ["import_logs"],
    "reactune.reporting": ["write_report"],
    "reactune.serving.convert": ["convert"],
    "reactune.serving.install": ["install"],
    "reactune.serving.jobs.launch": ["serve_jobs"],
    "reactune.serving.serve": ["serve", "serve_untuned"],
    "reactune.serving.switch": ["switch"],
    "reactune.serving.verify": ["verify"],
    "reactune.store.records": ["read_records"],
    "reactune.store.tasks": ["Task", "read_tasks"],
    "reactune.store.trajectories": ["read_trajectories"],
    "reactune.tools.knowledge.index": ["index"],
    "reactune.tools.knowledge.searching": ["search"],
    "reactune.tools.state": ["State"],
    "reactune.workflows.ask": ["ask"],
    "reactune.workflows.audit.stage": ["audit"],
    "reactune.workflows.doctor": ["doctor"],
    "reactune.workflows.estimate.stage": ["estimate"],
    "reactune.workflows.forgetting.stage": ["forget"],
    "reactune.workflows.improve.stage": ["improve"],
    "reactune.workflows.init": ["init"],
    "reactune.workflows.live.commands": ["calibrate_shadow", "gate_live"],
    "reactune.workflows.live.gateway": ["gateway"],
    "reactune.workflows.promote": ["gate", "promote", "rollback"],
    "reactune.workflows.reviewing.launch": ["review"],
    "reactune.workflows.run": ["run", "train"],
    "reactune_serve.base.errors": ["InputError", "ReactuneError"],
}

__all__ = [
    "Call",
    "Config",
    "Environment",
    "InputError",
    "ReactuneError",
    "State",
    "Step",
    "Task",
    "ToolSpec",
    "Trajectory",
    "UserTurn",
    "ask",
    "audit",
    "calibrate",
    "calibrate_shadow",
    "collect",
    "convert",
    "curate",
    "doctor",
    "estimate",
    "evaluate",
    "export",
    "forget",
    "format_runs",
    "gate",
    "gate_live",
    "gateway",
    "get_dialect",
    "import_logs",
    "improve",
    "index",
    "init",
    "install",
    "label",
    "load_config",
    "promote",
    "read_recording",
    "read_records",
    "read_tasks",
    "read_trajectories",
    "review",
    "rollback",
    "run",
    "search",
    "serve",
    "serve_jobs",
    "serve_untuned",
    "switch",
    "train",
    "verify",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'reactune' has no attribute {name!r}")
