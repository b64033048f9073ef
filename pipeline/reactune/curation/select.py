"""The curate stage: sift each run, choose among those that pass, and write the funnel."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from reactune.agent.environment import load_environment
from reactune.config.schema import Config
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import ToolSpec
from reactune.curation.choosing import choose
from reactune.curation.filter_chain import FilterChain
from reactune.curation.filters import Filter
from reactune.curation.filters.leaks import HeldOut
from reactune.curation.labelling import can_label, labelled
from reactune.curation.signatures import RunSignature
from reactune.curation.split import split_by_group
from reactune.dialects.schemas import read_tools_file
from reactune.parallel import map_batches
from reactune.redaction.runs import IN_PROMPT, Redactor
from reactune.store.entries import Entry
from reactune.store.manifest import read_summary, run_if_stale, sidecar_path
from reactune.store.records import read_entries
from reactune.store.spool import spool
from reactune.store.tasks import Task, read_tasks
from reactune.store.trajectories import read_trajectories
from reactune.tools.functions import as_tool
from reactune_serve.base.atomic import atomic_file
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import counting, note

_FIXES = {
    "unverified": "Give the tasks answers, join outcomes with logs.outcomes, set judge.base_url, "
    "or set curate.keep_unverified=true.",
    "ambiguous": "Send the X-Reactune-Session header, or set curate.keep_ambiguous=true.",
    "test_overlap": "Use training tasks that are not among the dev and test tasks.",
    "no_question": "Import again with the questions in logs.outcomes or logs.fields.question.",
    "retired_tool": "Check that curate.tools, or the environment, has this agent's tools.",
    "changed_tool": "Record the agent again with today's tools.",
}


class NothingLeftError(InputError):
    """No run passed the filters."""


def curate(
    runs: str | Path,
    output: str | Path,
    config: Config | None = None,
    held_out: Sequence[Task] = (),
    filters: Sequence[Filter] = (),
) -> Json:
    """Write the runs that pass every filter to `output`, redacted, and return the counts.

    No run that is kept shares a question or group with the config's dev and test tasks or with
    `held_out`. `OUTPUT.rejects.jsonl` holds each other run with its reason.
    """
    config = config or Config()
    return select(Path(runs), Path(output), config, held_out, filters, label=can_label(config))


def select(
    runs: Path,
    output: Path,
    config: Config,
    held_out: Sequence[Task] = (),
    filters: Sequence[Filter] = (),
    *,
    label: bool,
) -> Json:
    files = [path for path in (config.tasks.dev, config.tasks.test) if path]
    guarded = HeldOut([*held_out, *(task for path in files for task in read_tasks(path))])
    tools = _todays_tools(config)
    own_prompt = [config.agent.instructions, [tool.model_dump() for tool in tools or ()]]
    redactor = Redactor.of(config.redact).keeping(own_prompt)
    filter_chain = FilterChain(runs, config, guarded, tools, filters, redactor)

    def make() -> Json:
        entries: Iterable[Entry] = read_entries(runs)
        if label:
            judged = labelled(read_trajectories(runs), config, output.parent)
            entries = (Entry(n, source=run.to_line()) for n, run in enumerate(judged, start=1))
        with spool(output) as held:
            cards, reasons, order, redacted = _sift(entries, filter_chain, held)
            for number, reason in choose(cards, config):
                reasons[number] = reason
                order.setdefault(reason, sys.maxsize)
            sides = split_by_group(cards, config.curate) if cards else {}
            held.seek(0)
            _write(held, output, reasons, sides, empty=not cards)
        dropped = Counter(reasons.values())
        if not cards:
            raise NothingLeftError(_nothing_left(runs, sidecar_path(output, "rejects"), dropped))
        if count := redacted.pop(IN_PROMPT, 0):
            note(
                f"curate: the prompt of {count:,} runs was redacted, so the gateway will not "
                "recognise it. List what is your own, such as a support address, in redact.keep."
            )
        kept = [card for number, card in cards.items() if number not in sides]
        return {
            "kept": len(kept),
            **Counter(sides.values()),
            "dropped": {r: dropped[r] for r in sorted(order, key=order.__getitem__)},
            "masked": dict(Counter(reason for card in kept for reason in card.masks)),
            "redacted": dict(redacted),
            "tools": dict(Counter(tool for card in kept for tool in card.tools).most_common(50)),
            "sources": dict(Counter(card.source for card in kept).most_common(50)),
        }

    how = config.curate.model_dump(mode="json", exclude={"tools"}) | {"stage": "curate"}
    how["held_out"] = fingerprint([sorted(guarded.questions), sorted(guarded.groups)])
    how["redaction_and_tools"] = fingerprint([config.redact.model_dump(), own_prompt])
    runs_code = bool(label or filters or config.curate.filters)
    done = read_summary(output) or {}
    lost = any(
        done.get(side) and not sidecar_path(output, side).exists() for side in ("dev", "test")
    )
    return run_if_stale(output, [runs], how, make, always=runs_code or lost)


def _todays_tools(config: Config) -> list[ToolSpec] | None:
    if config.curate.tools:
        return read_tools_file(config.curate.tools)
    return [as_tool(tool).spec for tool in load_environment(config).tools] or None


def _sift(
    entries: Iterable[Entry], filter_chain: FilterChain, held: TextIO
) -> tuple[dict[int, RunSignature], dict[int, str], dict[str, int], Counter[str]]:
    """By a run's number, its card or its reason. Then each reason's place, and the redactions."""
    cards, reasons, order, redacted = (
        dict[int, RunSignature](),
        dict[int, str](),
        dict[str, int](),
        Counter[str](),
    )
    parts = map_batches(filter_chain, entries, Entry.size, filter_chain.config.data)
    for part in counting("curate", parts, lambda part: len(part.lines)):
        held.writelines(part.lines)
        redacted.update(part.redacted)
        for number, verdict in enumerate(part.verdicts, start=len(cards) + len(reasons)):
            if isinstance(verdict, RunSignature):
                cards[number] = verdict
            else:
                order.setdefault(verdict[1], verdict[0])
                reasons[number] = verdict[1]
    return cards, reasons, order, redacted


def _write(
    held: TextIO, output: Path, reasons: dict[int, str], sides: dict[int, str], empty: bool
) -> None:
    paths = {name: sidecar_path(output, name) for name in ("rejects", *sides.values())}
    with ExitStack() as stack:
        wanted = paths if empty else {"train": output} | paths
        files = {name: stack.enter_context(atomic_file(path)) for name, path in wanted.items()}
        for number, stored in enumerate(held):
            run_id, _, line = stored.partition("\t")
            if reason := reasons.get(number):
                head = f'"version": 1, "id": {run_id}, "reason": {dump(reason)}'
                files["rejects"].write(f'{{{head}, "run": {line.rstrip()}}}\n')
            else:
                files[sides.get(number, "train")].write(line)
    for name in () if empty else {"dev", "test"} - paths.keys():
        sidecar_path(output, name).unlink(missing_ok=True)  # It would overlap the new output.


def _nothing_left(runs: Path, rejects: Path, dropped: Counter[str]) -> str:
    if not dropped:
        return f"{runs} holds no runs. Collect or import some first."
    counts = ", ".join(f"{count} {reason}" for reason, count in dropped.most_common())
    fix = _FIXES.get(dropped.most_common(1)[0][0], "Check the checker, the tools and the teacher.")
    return (
        f"{runs} has no successful run to train on ({counts}). {fix} "
        f"Every run is still there; read them with: reactune show {rejects}"
    )
