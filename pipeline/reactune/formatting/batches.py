"""The part of formatting that runs in a worker: stored runs in, lines of examples out."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from reactune.config.data import RECORDED, FormatSettings
from reactune.core.json_values import dump, fingerprint
from reactune.core.trajectory import Trajectory
from reactune.dialects import UnrepresentableError, get_dialect
from reactune.dialects.conversation import preamble
from reactune.formatting.rows import own_prompt, to_row
from reactune.prompts.prompt import Prompt
from reactune.prompts.recorded import prompt_of, recorded_rows
from reactune.redaction import Redactor
from reactune.store.entries import Entry
from reactune.store.tasks import question_key
from reactune.store.trajectories import decode_run
from reactune_serve.base.json_values import Json

MAX_PROMPTS = 16
BRANCH = "#"

Rewrite = Callable[[Json], Iterable[Json]]


@dataclass
class Formatted:
    lines: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    prompts: dict[str, Prompt] = field(default_factory=dict)
    """Up to one more than `MAX_PROMPTS`."""

    def note_prompt(self, prompt: Prompt) -> None:
        """Two runs of one prompt may each show only part of its tools and of their style."""
        if len(self.prompts) > MAX_PROMPTS:
            return
        known = self.prompts.setdefault(prompt.key(), prompt)
        names = {tool.name for tool in known.specs}
        known.specs = [*known.specs, *(tool for tool in prompt.specs if tool.name not in names)]
        if known.inputs == "object":
            known.inputs = prompt.inputs


@dataclass(frozen=True)
class Formatter:
    path: Path
    dialect: str
    settings: FormatSettings
    redactor: Redactor
    rewrite: Rewrite | None = None
    """Turns one of our rows into those of another trainer."""

    def __call__(self, batch: list[Entry]) -> Formatted:
        done, last, noted, opening = Formatted(), None, False, Json()
        for entry in batch:
            run = decode_run(entry, self.path)
            self.redactor.finish(run)
            if self.dialect != RECORDED and last != (last := (run.instructions, run.tools)):
                noted = False
                opening = preamble(get_dialect(self.dialect), run.instructions, run.tools)
            try:
                rows = self.rows(run, opening)
                written = (
                    [new for row in rows for new in self.rewrite(row)] if self.rewrite else rows
                )
            except UnrepresentableError as reason:
                done.dropped[str(reason)] += 1
                continue
            done.lines += [dump(row) + "\n" for row in written]
            weights = [m["weight"] for row in rows for m in row["messages"] if "weight" in m]
            masked = len(run.steps) - sum(weights) if self.dialect == RECORDED else weights.count(0)
            done.counts.update(examples=len(written), steps=sum(weights), masked_steps=masked)
            if self.dialect == RECORDED:
                done.note_prompt(prompt_of(run))
            elif not noted:
                noted = True
                done.note_prompt(own_prompt(run, get_dialect(self.dialect)))
        return done

    def rows(self, run: Trajectory, opening: Json) -> list[Json]:
        if self.dialect == RECORDED:
            prompt = prompt_of(run)
            rows = recorded_rows(run, prompt if self.settings.prompt == "drop" else None)
        else:
            rows = [to_row(run, get_dialect(self.dialect), self.settings, opening)]
        group = run.group or fingerprint(question_key(run.question))
        # The branches of one attempt share an id, and so a batch in which their start is shared.
        name = run.id.partition(BRANCH)[0]
        return [{"version": 1, "id": name, "group": group} | row for row in rows]
