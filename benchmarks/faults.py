"""Plants faults in clean runs, and writes runs as the chat log that an agent would have left."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from random import Random

from reactune import Step, Trajectory, get_dialect
from reactune.core.trajectory import Malformed
from reactune.dialects.conversation import write_turns

Fault = Callable[[Trajectory, Random, Sequence[Trajectory]], None]
"""A fault changes the run in place. Its third argument holds other runs to copy text from."""


def loop(run: Trajectory, random: Random, _: Sequence[Trajectory]) -> None:
    """Repeat one step that calls a tool, one to three more times."""
    at, step = _a_call(run, random)
    run.turns[at:at] = [step.model_copy(deep=True) for _ in range(random.randint(1, 3))]


def invented_observation(run: Trajectory, random: Random, others: Sequence[Trajectory]) -> None:
    """Add an invented result to a reply, after its action. The real result still follows."""
    at, step = _a_call(run, random)
    dialect, made_up = get_dialect(str(run.origin.dialect)), random.choice(others).calls[0]
    tail = f"Observation: {str(made_up.observation)[:200]}"
    if dialect.native:
        step.thought += f"\n{tail}"
        return
    text = f"{dialect.render(step, run.tools)['content']}\n{tail}"
    result = dialect.observation(str(step.calls[0].observation))
    run.turns[at] = Step(malformed=Malformed(cause="empty", detail="", text=text, feedback=result))


def broken_arguments(run: Trajectory, random: Random, _: Sequence[Trajectory]) -> None:
    """Insert a failed call that has a wrong type, a missing argument or an extra argument."""
    at, step = _a_call(run, random)
    wrong = step.model_copy(deep=True)
    call = wrong.calls[0]
    name = next(iter(call.arguments))
    call.arguments = random.choice(
        [
            call.arguments | {name: [call.arguments[name], 1]},
            {key: value for key, value in call.arguments.items() if key != name},
            call.arguments | {"limit": 5},
        ]
    )
    call.observation = random.choice(["Error: invalid arguments", "None", "400 Bad Request"])
    run.turns.insert(at, wrong)


def retired_tool(run: Trajectory, random: Random, _: Sequence[Trajectory]) -> None:
    """Rename one tool in all its calls, so that they name a tool that no longer exists."""
    old = random.choice(["legacy_{}", "{}_v1", "query"])
    name = _a_call(run, random)[1].calls[0].tool
    for call in run.calls:
        call.tool = old.format(name) if call.tool == name else call.tool


def changed_tool(run: Trajectory, random: Random, _: Sequence[Trajectory]) -> None:
    """Rename the arguments of one tool, as if the run were older than the tool's schema."""
    name = _a_call(run, random)[1].calls[0].tool
    for call in run.calls:
        if call.tool == name:
            renamed = {f"arg{i}": value for i, value in enumerate(call.arguments.values())}
            call.arguments = renamed | {"version": 1}


def unsupported_answer(run: Trajectory, random: Random, others: Sequence[Trajectory]) -> None:
    """Replace the last answer that follows a tool's result with another run's answer."""
    step = _answers(run)[-1]
    theirs = (s.answer for other in random.sample(others, len(others)) for s in _answers(other))
    step.answer = next(answer for answer in theirs if answer and _specific(answer, step.answer))


def leaked_reward(run: Trajectory, random: Random, _: Sequence[Trajectory]) -> None:
    """Add the reward or the right answer to one tool's result."""
    call, answer = _a_call(run, random)[1].calls[0], (run.answer or "done")[:80]
    leaks = ["Episode finished, reward = 1", f"Correct answer: {answer}", "(reward: 1.0)"]
    call.observation = f"{call.observation}\n{random.choice(leaks)}"


def runaway_thought(run: Trajectory, random: Random, others: Sequence[Trajectory]) -> None:
    """Replace one thought with a text that is very long or repeats itself."""
    step = _a_call(run, random)[1]
    rambling = " ".join(other.question for other in random.choices(others, k=80))
    circling = f"{step.thought} Wait, let me think about this again. " * random.randint(8, 30)
    step.thought = random.choice([rambling, circling])


def near_duplicate(run: Trajectory, random: Random, _: Sequence[Trajectory]) -> None:
    """Reword the question slightly. The caller must log this run after its original."""
    first = run.turns[0]
    assert not isinstance(first, Step)
    first.text = random.choice(["Please tell me: {}", "{} Thanks!", "请问，{}"]).format(first.text)


FAULTS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (
        *(loop, invented_observation, broken_arguments, retired_tool, changed_tool),
        *(unsupported_answer, leaked_reward, runaway_thought, near_duplicate),
    )
}


def can_hold_any(run: Trajectory) -> bool:
    """Return whether every kind of fault can be planted in the run."""
    return bool(_answers(run)) and any(call.arguments for call in run.calls)


def write_log(path: Path, runs: Iterable[Trajectory]) -> Path:
    """Write the runs as a chat log in which every run claims success and none lists its tools."""
    with path.open("w", encoding="utf-8") as file:
        for run in runs:
            written = write_turns(get_dialect(str(run.origin.dialect)), run.turns, ())
            messages = [w.message for w in written]
            record = {"id": run.id, "system": run.instructions, "messages": messages}
            file.write(json.dumps(record | {"success": True}, ensure_ascii=False) + "\n")
    return path


def _a_call(run: Trajectory, random: Random) -> tuple[int, Step]:
    steps = ((at, turn) for at, turn in enumerate(run.turns[:-1]) if isinstance(turn, Step))
    return random.choice(
        [(at, step) for at, step in steps if step.calls and step.calls[0].arguments]
    )


def _answers(run: Trajectory) -> list[Step]:
    pairs = zip(run.turns, run.turns[1:], strict=False)
    return [b for a, b in pairs if isinstance(a, Step) and a.calls and getattr(b, "answer", None)]


def _specific(answer: str, replaced: str | None) -> bool:
    """Return whether `answer` is new and can be checked, unlike a yes, a no or a polite phrase."""
    is_verdict = re.fullmatch(r"(?i)yes|no|[a-e]", answer)
    is_courtesy = len(answer) > 100 and not re.search(r"\d", answer)
    return answer != replaced and not is_verdict and not is_courtesy
