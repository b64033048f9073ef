"""Writes each run as one row of chat messages, in the student's dialect."""

import re
from collections import Counter
from pathlib import Path

from reactune.config.schema import Config, FormatSettings
from reactune.dialects import Dialect, UnrepresentableError, get_dialect
from reactune.dialects.base import dump
from reactune.dialects.conversation import preamble, write_turns
from reactune.store.manifest import fingerprint, produce
from reactune.store.trajectories import read_trajectories
from reactune.tasks import question_key
from reactune.trajectory import Json, Step, Trajectory
from reactune_serve.atomic import atomic_file
from reactune_serve.errors import InputError
from reactune_serve.progress import counting, note

_SENTENCE_END = re.compile(r"(?<=[^\sA-Z]{2}[.!?])\s+(?=[A-Z\d\"'])|(?<=[。！？])|\n")
_MAX_ABSORBED = 16


def format_runs(runs: str | Path, output: str | Path, config: Config | None = None) -> Json:
    """Write chat JSONL as the config's `format` section says, and return the counts."""
    runs, output, config = Path(runs), Path(output), config or Config()
    dialect, settings = get_dialect(config.student_dialect), config.format
    how = {"dialect": dialect.name, "prompt": settings.prompt, "thoughts": settings.thoughts}

    def make() -> Json:
        counts, dropped = Counter(examples=0, steps=0, masked_steps=0), Counter[str]()
        absorbed: dict[str, Json] = {}
        with atomic_file(output) as file:
            for run in counting("format", read_trajectories(runs)):
                try:
                    row = to_row(run, dialect, settings)
                except UnrepresentableError as reason:
                    dropped[str(reason)] += 1
                    continue
                file.write(dump(row) + "\n")
                weights = [m["weight"] for m in row["messages"] if "weight" in m]
                counts.update(examples=1, steps=sum(weights), masked_steps=weights.count(0))
                if settings.prompt == "drop":
                    prompt = run.model_dump(include={"instructions", "tools"})
                    absorbed[fingerprint(prompt)] = prompt
                if len(absorbed) > _MAX_ABSORBED:
                    raise InputError(
                        f"The runs in {runs} have more than {_MAX_ABSORBED} different prompts, too "
                        "many for a student to absorb. Set format.prompt=keep."
                    )
            if not counts["examples"]:
                why = ", ".join(f"{n} {reason}" for reason, n in dropped.items()) or "it is empty"
                raise InputError(f"{runs} has no run that {dialect.name} can hold ({why}).")
        if len(absorbed) > 1:
            note(f"format: the student will absorb {len(absorbed)} different prompts.")
        return {
            **counts,
            "dropped": dict(dropped),
            "agent": how | {"absorbed": [*absorbed.values()]},
        }

    return produce(output, [runs], {"stage": "format", **how}, make)


def to_row(run: Trajectory, dialect: Dialect, settings: FormatSettings) -> Json:
    if any(call.observation is None for step in run.steps[:-1] for call in step.calls):
        raise UnrepresentableError("missing_observation")
    row: Json = {"messages": []}
    if settings.prompt == "keep":
        row = preamble(dialect, run.instructions, run.tools)
    turns = [_with_thought(t, settings.thoughts) if isinstance(t, Step) else t for t in run.turns]
    messages, thoughts, end = row["messages"], list[str](), (0, 0)
    for written in write_turns(dialect, turns, run.tools):
        step = written.step
        if step is None:
            messages.append(written.message)
            continue
        target = not (step.malformed or step.masked)
        if target and not dialect.reads_back(written.message, step, run.tools):
            raise UnrepresentableError("does_not_read_back")
        messages.append(written.message | {"weight": int(target)})
        has_place = step.calls or not dialect.native
        thoughts.append(dialect.written_thought(step.thought) if has_place else "")
        end = (len(messages), len(thoughts)) if target else end
    if end == (0, 0):
        raise UnrepresentableError("no_target")
    group = run.group or fingerprint(question_key(run.question))
    ending = {"messages": messages[: end[0]], "thoughts": thoughts[: end[1]]}
    return {"version": 1, "id": run.id, "group": group} | row | ending


def _with_thought(step: Step, length: str) -> Step:
    if length == "full":
        return step
    thought = _SENTENCE_END.split(step.thought, maxsplit=1)[0] if length == "short" else ""
    return step.model_copy(update={"thought": thought})
