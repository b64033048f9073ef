"""Applies a person's labels and corrections to runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Call, Outcome, Step, Trajectory
from reactune.dialects import UnrepresentableError
from reactune.importers.votes import VOTED_DOWN, apply_votes
from reactune.prompts.clients import Client, client_of
from reactune.prompts.recorded import prompt_of, recorded_steps
from reactune.prompts.translation import after_open_label, write_for_client
from reactune.store.labels import Correction, Label, LabelFile, reply_keys
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json, loads
from reactune_serve.base.progress import note

_OUTCOMES: dict[str | None, Outcome] = {"good": "success", "bad": "failure"}
_TEACHER_WAS_UNFIT = ("student", "neither")


def with_review_labels(runs: Iterable[Trajectory], path: Path) -> Iterator[Trajectory]:
    """Yield `runs` in order, with the labels in the file at `path` applied, if there is one."""
    labels = LabelFile(path).by_reply()
    if not labels:
        yield from runs
        return
    reviewed = corrected = 0
    for run in runs:
        if not labels.keys().isdisjoint(reply_keys(run)):
            reviewed += 1
            corrected += apply_labels(run, labels)
        yield run
    note(f"review: {reviewed:,} runs have labels in {path}, and {corrected:,} a correction.")


def apply_labels(run: Trajectory, labels: Mapping[str, Sequence[Label]]) -> bool:
    """Change a run as its labels say, and return whether it was corrected.

    A conversation that went on after its review has that label as a vote on the reviewed reply.
    """
    keys = reply_keys(run) if labels else []
    votes: dict[int, Outcome] = {}
    corrections: dict[int, Correction] = {}
    outcome = None
    for index, key in enumerate(keys):
        for label in labels.get(key, ()):
            if label.correction:
                corrections[index] = label.correction
            elif label.preference in _TEACHER_WAS_UNFIT:
                votes[index] = "failure"
            elif label.kind == "conversation" and index == len(keys) - 1:
                outcome = _OUTCOMES.get(label.mark)
            elif label.mark in _OUTCOMES:
                votes[index] = _OUTCOMES[label.mark]
    if corrections:
        first = min(corrections)
        _end_with(run, first, corrected_step(run, first, corrections[first]))
        votes = {index: vote for index, vote in votes.items() if index < first} | {first: "success"}
        outcome = "success"
    elif outcome == "failure" and "success" in votes.values():
        votes.setdefault(len(keys) - 1, "failure")  # Curation then keeps the part that was good.
    for index, step in enumerate(run.steps if keys else ()):
        step.approved |= votes.get(index, None if corrections else outcome) == "success"
        if step.approved and step.vote == "failure":
            votes[index] = "success"
    if votes:
        _unmask_voted_down(run)
        apply_votes(run, votes)
    if outcome := outcome or votes.get(len(keys) - 1):
        run.outcome, run.judge = outcome, None
    return bool(corrections)


def corrected_step(run: Trajectory, index: int, correction: Correction) -> Step:
    """Return the step to put in place of one of `run.steps`.

    Raises `InputError` if the run's agent could not have taken that step.
    """
    old = run.steps[index]
    calls = [Call(tool=call.tool, arguments=call.arguments) for call in correction.calls]
    if bool(calls) == bool(correction.answer and correction.answer.strip()):
        raise InputError("Write a reply, or at least one call.")
    known = {tool.name for tool in run.tools}
    if unknown := [call.tool for call in calls if known and call.tool not in known]:
        raise InputError(f"There is no tool {unknown[0]!r}. Choose: {', '.join(sorted(known))}.")
    if not calls and _is_json_object(old.answer) and not _is_json_object(correction.answer):
        raise InputError("This agent's replies are JSON objects. Keep that form.")
    step = Step(calls=calls, answer=None if calls else correction.answer)
    if old.exchange:
        update = {"reply": _write_reply(run, old, step), "response_id": None, "escalation": None}
        step.exchange = old.exchange.model_copy(update=update)
    return step


def _unmask_voted_down(run: Trajectory) -> None:
    """Take back the masks of earlier votes, so that they follow the votes as they now stand."""
    for step in run.steps:
        if step.masked == VOTED_DOWN:
            step.masked = "students_own" if step.by == "student" else None


def _end_with(run: Trajectory, index: int, step: Step) -> None:
    """Put `step` in place of one of `run.steps`. What followed was a reaction to the old one."""
    old = run.steps[index]
    position = next(at for at, turn in enumerate(run.turns) if turn is old)
    run.turns = [*run.turns[:position], step]
    run.stopped = None if step.calls else "answer"
    run.id = fingerprint([run.id, step.model_dump(include={"answer", "calls"})])


def _write_reply(run: Trajectory, old: Step, step: Step) -> Json:
    """Return `step` as the message that the recorded client would have been sent."""
    chat, old_reply = next((chat, reply) for at, chat, reply in recorded_steps(run) if at is old)
    client = client_of(prompt_of(run), chat["tools"])
    try:
        message = write_for_client(_as_finishing_call(step, old, old_reply, client), client)
    except UnrepresentableError as error:
        raise InputError(f"This agent's format cannot hold that reply ({error}).") from None
    if problem := client.parse(message).malformed:
        raise InputError(f"The agent could not read that reply. {problem.detail}")
    return after_open_label(message, chat)


def _as_finishing_call(step: Step, old: Step, old_reply: Json, client: Client) -> Step:
    """Write an answer as a call of a tool such as `final_answer`, if the old answer was one."""
    old_calls = replace(client, lenient=True).read(old_reply).calls
    if step.answer is None or old.answer is None or not old_calls:
        return step
    (call,) = old_calls
    if len(call.arguments) == 1:
        arguments = dict.fromkeys(call.arguments, step.answer)
    else:
        arguments = loads(step.answer)
    return Step(calls=[Call(tool=call.tool, arguments=arguments)])


def _is_json_object(text: str | None) -> bool:
    try:
        return isinstance(loads(text or ""), dict)
    except (ValueError, RecursionError):
        return False
