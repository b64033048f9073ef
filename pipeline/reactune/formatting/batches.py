"""Turns one batch of stored runs into lines of examples. This runs in a worker process."""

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
"""The most different prompts that one student can learn, or that its manifest lists."""
BRANCH = "#"
"""In a run's id, this separates the id of an attempt from the name of one of its branches."""

Rewrite = Callable[[Json], Iterable[Json]]
"""A function that turns one of our rows into the rows of another trainer."""


@dataclass
class FormatResult:
    """The lines that formatting wrote for some runs, with their counts and prompts."""

    lines: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    prompts: dict[str, Prompt] = field(default_factory=dict)
    """The prompts by key. At most `MAX_PROMPTS + 1` are kept, to show that there are too many."""

    def add_prompt(self, prompt: Prompt) -> None:
        """Add a prompt, or merge it into an equal one.

        Each run of a prompt may show only some of its tools, and not the style of their inputs.
        """
        if len(self.prompts) > MAX_PROMPTS:
            return
        known = self.prompts.setdefault(prompt.key(), prompt)
        names = {tool.name for tool in known.specs}
        known.specs = [*known.specs, *(tool for tool in prompt.specs if tool.name not in names)]
        if known.inputs == "object":
            known.inputs = prompt.inputs


@dataclass(frozen=True)
class Formatter:
    """Redacts runs and writes them as rows. Call it with a batch of entries from `path`."""

    path: Path
    dialect: str
    settings: FormatSettings
    redactor: Redactor
    rewrite: Rewrite | None = None

    def __call__(self, batch: list[Entry]) -> FormatResult:
        result = FormatResult()
        # Neighbouring runs usually have the same prompt, so it is only built when it changes.
        prompt_parts = None
        prompt_is_new = False
        opening: Json = {}
        for entry in batch:
            run = decode_run(entry, self.path)
            self.redactor.redact_remaining(run)
            if self.dialect != RECORDED and (run.instructions, run.tools) != prompt_parts:
                prompt_parts = (run.instructions, run.tools)
                prompt_is_new = True
                opening = preamble(get_dialect(self.dialect), run.instructions, run.tools)
            try:
                self._add_run(result, run, opening)
            except UnrepresentableError as reason:
                result.dropped[str(reason)] += 1
                continue
            if self.dialect == RECORDED:
                result.add_prompt(prompt_of(run))
            elif prompt_is_new:
                prompt_is_new = False
                result.add_prompt(own_prompt(run, get_dialect(self.dialect)))
        return result

    def rows(self, run: Trajectory, opening: Json) -> list[Json]:
        """Return a run's rows. `opening` is its preamble, which a recorded run does not use."""
        if self.dialect == RECORDED:
            prompt = prompt_of(run)
            rows = recorded_rows(run, prompt if self.settings.prompt == "drop" else None)
        else:
            rows = [to_row(run, get_dialect(self.dialect), self.settings, opening)]
        group = run.group or fingerprint(question_key(run.question))
        # The branches of one attempt get the same id. Training then puts them in one batch, where
        # they share their common start.
        attempt_id = run.id.partition(BRANCH)[0]
        return [{"version": 1, "id": attempt_id, "group": group} | row for row in rows]

    def _add_run(self, result: FormatResult, run: Trajectory, opening: Json) -> None:
        rows = self.rows(run, opening)
        examples = rows
        if self.rewrite:
            examples = [example for row in rows for example in self.rewrite(row)]
        result.lines += [dump(example) + "\n" for example in examples]
        weights = [
            message["weight"] for row in rows for message in row["messages"] if "weight" in message
        ]
        masked_steps = weights.count(0)
        if self.dialect == RECORDED:
            # A step can be context in several rows, so the rows would count it more than once.
            masked_steps = len(run.steps) - sum(weights)
        result.counts.update(examples=len(examples), steps=sum(weights), masked_steps=masked_steps)
