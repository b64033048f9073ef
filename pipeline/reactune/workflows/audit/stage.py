"""The audit: finds the call types in logs, and counts what a student could be offered."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reactune.config.data import RECORDED
from reactune.config.schema import Config
from reactune.core.trajectory import Trajectory
from reactune.curation.reviewed import with_review_labels
from reactune.formatting.call_types import find_call_types, sample_runs
from reactune.importers.logs import import_to
from reactune.importers.rejects import UNMATCHED_REPLY, UNMATCHED_SESSION
from reactune.llm.prices import PriceList
from reactune.prompts.call_type_files import write_call_types
from reactune.prompts.matching import Match
from reactune.prompts.samples import logged_dialect
from reactune.prompts.student_view import StudentView
from reactune.prompts.unused_fields import find_unused_fields
from reactune.serving.students import TunedStudent
from reactune.store.manifest import sidecar_path
from reactune.store.records import read_records
from reactune.store.trajectories import read_trajectories, write_trajectories
from reactune.workflows.audit.advice import fix_for, next_steps, warn_of_slots
from reactune.workflows.audit.requests import LoggedRequest, requests_of
from reactune.workflows.audit.tally import Tally
from reactune.workflows.bases.advice import recommend_for_runs
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note, with_progress
from reactune_serve.model.folder import ModelFolder
from reactune_serve.model.manifest import AgentProfile

_NO_CALL_TYPE = ""


def audit(
    logs: Sequence[str | Path],
    config: Config | None = None,
    *,
    model: str | Path | None = None,
    output: str | Path | None = None,
) -> Json:
    """Return the call types in logs, with the cost of each and what a student could take of it.

    With `model`, a request counts as servable if that student would be offered it. `output` is a
    YAML file to write the call types to, which `format.call_types` can name after corrections.
    """
    config = config or Config()
    student = None
    if model:
        folder = ModelFolder.open(Path(model))
        student = TunedStudent(folder, config.gateway, config.serve, config.agent.dialect)
    if output and Path(output).exists():
        raise InputError(f"{output} exists, and may hold corrections. Name a new file.")
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch) / "runs.jsonl"
        import_to(logs, runs, config)
        if config.review.labels.exists():
            labelled = with_review_labels(read_trajectories(runs), config.review.labels)
            write_trajectories(runs, labelled)
        dialect = logged_dialect(next(read_trajectories(runs)))
        view = StudentView(find_call_types(runs, None, config), absorbs=True)
        tallies = _tally(runs, view, student)
        good_runs = max((tally.outcomes["success"] for tally in tallies.values()), default=0)
        base = recommend_for_runs(sample_runs(runs), good_runs)
        _add_unreadable_records(tallies[_NO_CALL_TYPE], sidecar_path(runs, "rejects"))
    if output:
        write_call_types(Path(output), view.call_types.prompts)

    prices = PriceList.from_config(config)
    call_types: list[Json] = [
        {"name": prompt.name, **tallies[prompt.name].figures(prices)}
        | {"slots": {name: slot.kind for name, slot in prompt.slots.items()}}
        for prompt in view.call_types.prompts
    ]
    result = {
        "requests": sum(tally.requests for tally in tallies.values()),
        "servable": sum(call_type["servable"] for call_type in call_types),
        "call_types": sorted(call_types, key=lambda call_type: -call_type["requests"]),
        "other": tallies[_NO_CALL_TYPE].figures(prices),
        "base": base._asdict(),
    }
    keeps_unverified = config.curate.keep_unverified
    advice = [warning for prompt in view.call_types.prompts for warning in warn_of_slots(prompt)]
    if not model and result["servable"]:
        advice.append(base.sentence())
    advice += next_steps(result, dialect, has_model=bool(model), keeps_unverified=keeps_unverified)
    return result | {"next": advice}


def require_servable(runs: Path, agent: AgentProfile, config: Config) -> None:
    """Raise `InputError` if a student with these call types would get too few of the requests."""
    call_types = StudentView.of_student(agent).call_types
    reasons: Counter[str] = Counter()
    total = 0
    recorded_runs = (run for run in sample_runs(runs) if logged_dialect(run) == RECORDED)
    for _, request in _distinct_requests(recorded_runs):
        total += 1
        if refusal := request.refusal(call_types.match(request.chat)):
            reasons[refusal["reason"]] += 1
    servable = total - reasons.total()
    summary = f"the student would be offered {servable:,} of {total:,} recorded requests"
    if reasons:
        summary += f" ({', '.join(f'{n:,} {reason}' for reason, n in reasons.most_common())})"
    if servable < config.gate.min_student_share * total:
        ((main_reason, _),) = reasons.most_common(1)
        raise InputError(
            f"Not trained, because {summary}. {fix_for(main_reason)} See more with reactune audit. "
            "To train anyway, lower gate.min_student_share."
        )
    note(f"audit: {summary}.")
    for prompt in call_types.prompts:
        for warning in warn_of_slots(prompt):
            note(f"audit: {warning}")


def _tally(runs: Path, view: StudentView, student: TunedStudent | None) -> defaultdict[str, Tally]:
    """Count each request under its call type, and each run under all the call types that it has."""
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    unused = find_unused_fields(sample_runs(runs))
    last_run_of: dict[str, Trajectory] = {}
    for run, request in _distinct_requests(with_progress("audit", read_trajectories(runs))):
        result = view.call_types.match(request.chat)
        name = result.prompt.name if result.prompt else _NO_CALL_TYPE
        tally = tallies[name]
        if isinstance(result, Match):
            tally.add_sizes(request.chat, result, view, unused)
        if student:
            result = student.match(request.chat)
        tally.add_request(request, run, request.refusal(result))
        if last_run_of.get(name) is not run:
            last_run_of[name] = run
            tally.outcomes[str(run.outcome)] += 1
    return tallies


def _distinct_requests(runs: Iterable[Trajectory]) -> Iterator[tuple[Trajectory, LoggedRequest]]:
    """Yield each request once, although runs that branch from one start each have its steps."""
    seen: set[object] = set()
    for run in runs:
        for request in requests_of(run):
            exchange = request.step.exchange
            if exchange and exchange.line and exchange.response_id:
                if (exchange.line, exchange.response_id) in seen:
                    continue
                seen.add((exchange.line, exchange.response_id))
            yield run, request


def _add_unreadable_records(tally: Tally, rejects: Path) -> None:
    if not rejects.exists():
        return
    for _, reject in read_records(rejects):
        is_label = reject["cause"] in (UNMATCHED_REPLY, UNMATCHED_SESSION)
        if not (reject.get("unused") or is_label):
            tally.requests += 1
            tally.reasons[reject["cause"]] += 1
