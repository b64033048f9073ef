"""Writes each run as one row of chat messages, in the student's dialect."""

from reactune.config.data import FormatSettings
from reactune.core.trajectory import Framing, Step, Trajectory, breaks_schema
from reactune.curation.filters.basics import incomplete
from reactune.dialects import Dialect, UnrepresentableError
from reactune.dialects.conversation import preamble, write_turns
from reactune.dialects.thoughts import with_thought
from reactune.prompts.prompt import Prompt
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.requests import CHAT, as_chat


def to_row(run: Trajectory, dialect: Dialect, settings: FormatSettings, opening: Json) -> Json:
    """`opening` is the run's preamble, which many runs share."""
    if reason := incomplete(run):
        raise UnrepresentableError(reason)
    row: Json = {"messages": []} if settings.prompt == "drop" else opening
    turns = [
        with_thought(turn, settings.thoughts)
        for turn in run.turns
        # A malformed reply that got no feedback was simply asked for again.
        if not (isinstance(turn, Step) and turn.malformed and turn.malformed.feedback is None)
    ]
    messages, thoughts, end = list(row["messages"]), list[str](), (0, 0)
    for written in write_turns(dialect, turns, run.tools):
        step = written.step
        if step is None:
            messages.append(written.message)
            continue
        target = not (step.malformed or step.masked)
        if target and not dialect.reads_back(written.message, step, run.tools):
            if not breaks_schema(dialect.parse(written.message, run.tools)):
                raise UnrepresentableError("does_not_read_back")
            target = False
        messages.append(written.message | {"weight": int(target)})
        has_place = step.calls or not dialect.native
        thoughts.append(dialect.written_thought(step.thought) if has_place else "")
        end = (len(messages), len(thoughts)) if target else end
    if end == (0, 0):
        raise UnrepresentableError("no_target")
    return row | {"messages": messages[: end[0]], "thoughts": thoughts[: end[1]]}


def own_prompt(run: Trajectory, dialect: Dialect) -> Prompt:
    """The static part of the requests that Reactune's loop sends for this run."""
    static = preamble(dialect, run.instructions, run.tools)
    asked = {"messages": [*static["messages"], {"role": "user", "content": ""}]}
    framing = Framing(messages=len(static["messages"]))
    return Prompt.of(as_chat(CHAT, static | asked), framing, dialect=dialect.name, specs=run.tools)
