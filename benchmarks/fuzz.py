"""Gives repeated fragments to our parsers and importers, to find crashes and quadratic growth.

An input is a start, a unit that is repeated many times, and an end. It is made four times as large,
twice. If it takes over nine times as long both times, or if it causes a crash, the input is printed
and the exit status is 1.
"""

import argparse
import contextlib
import io
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random

import reactune
from reactune.agent import checkers
from reactune.dialects import DIALECTS
from reactune.llm.rewording import term_orders
from reactune.prompts.listed_tools import listed_tools
from reactune.redaction import Redactor
from reactune.tools.knowledge.documents import read_passages
from reactune_serve.engines.api.tool_calls import split_tool_calls
from reactune_serve.model.control_tokens import escape
from reactune_serve.protocols.replies import read_reply
from reactune_serve.protocols.tokens import estimate_tokens

FRAGMENTS = [
    *" \n\t\"'`~*#{}[]()<>:,.-=@\\/|_1aA中：，“”【】\u0301\u0316",
    *("Thought: ", "Action: ", "Action Input: ", "Observation: ", "Final Answer: ", "Question: "),
    *("\nAction 1: Search[", "Finish[", "```", "```json\n", "<think>", "</think>", "<tool_call>"),
    *("</tool_call>", "<tool_response>", "<tools>", "<|im_end|>", '{"a": ', '"tool_names": "'),
    *("a: b\n", "Search(q: str) - ", "paramDescription: ", "Arguments: ", "should be one of ["),
    *("sk-", "token=", "a@b.", "13812345678", "4111 ", "2024-01-", "Error: ", "AB123", "data: "),
    *("> Entering new AgentExecutor chain...\n", "> Finished chain.\n", "\x1b[32;1m", "\\u00"),
    '{"messages": [{"role": "user", "content": "q"}]}',
    'data: {"choices": [{"delta": {"content": "abcd"}}]}\n\n',
]
SEARCH = reactune.ToolSpec(
    name="Search", parameters={"type": "object", "properties": {"q": {"type": "string"}}}
)
SMALL, HANG_S = 20_000, 30
Target = Callable[[str], object]


def targets(folder: Path) -> dict[str, Target]:
    """Return the functions to test, by name. Each takes one text, and may write in `folder`."""
    config = reactune.load_config(None, ["curate.keep_unverified=true", "data.workers=1"])

    def file(name: str, text: str) -> Path:
        for old in folder.iterdir():  # Or a stage would be up to date.
            old.unlink()
        (folder / name).write_text(text, encoding="utf-8")
        return folder / name

    def stages(name: str, text: str) -> None:
        reactune.import_logs([file(name, text)], folder / "runs", config)
        reactune.curate(folder / "runs", folder / "kept", config)
        reactune.format_runs(folder / "kept", folder / "rows", config)

    def chat(place: int, text: str) -> list[dict[str, str]]:
        texts = ["Be brief.", "Why?", "Action: Search[x]", "Observation: y", "Action: Finish[y]"]
        texts[place] = f"Action: Finish[{text}]" if place == 4 else text
        roles = ["system", "user", "assistant", "user", "assistant"]
        return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]

    def logged(place: int, text: str) -> None:
        stages("log.jsonl", json.dumps({"messages": chat(place, text)}))

    def recorded(place: int, text: str) -> None:
        said = chat(place, text)
        pairs = [
            {"request": {"messages": said[:n]}, "response": {"choices": [{"message": said[n]}]}}
            for n in (2, 4)
        ]
        stages("log.jsonl", "\n".join(map(json.dumps, pairs)))

    parts = list(enumerate(["prompt", "question", "reply", "result", "answer"]))
    return {
        **{f"{name} reply": partial(d.parse, tools=[SEARCH]) for name, d in DIALECTS.items()},
        **{
            f"{kind} log": partial(stages, f"log.{kind}")
            for kind in ("jsonl", "json", "txt", "csv")
        },
        **{f"logged {name}": partial(logged, place) for place, name in parts},
        **{f"recorded {name}": partial(recorded, place) for place, name in parts},
        "stream": read_reply,
        "tool listing": listed_tools,
        "redaction": lambda text: Redactor.from_settings(config.redact).redact_text(text),
        "checker": lambda text: (checkers.tokens(text), checkers.numbers(text)),
        "cache's wording": lambda text: term_orders(text, []),
        "tokens": lambda text: (escape(text), estimate_tokens(text), split_tool_calls(text)),
        "document": lambda text: read_passages(file("a.md", text), 1000),
        "tasks": lambda text: reactune.read_tasks(file("a.csv", f"question,answer\n{text}")),
    }


def seconds(target: Target, text: str) -> float:
    """Return the processor time that the target takes. An `InputError` is not a crash."""
    started = time.process_time()
    signal.alarm(HANG_S)
    with contextlib.suppress(reactune.InputError), contextlib.redirect_stderr(io.StringIO()):
        target(text)
    signal.alarm(0)
    return time.process_time() - started


def fault(target: Target, start: str, unit: str, end: str) -> str | None:
    """Describe the crash or the quadratic growth that this input causes, or return None."""

    def timed(size: int) -> float:
        return seconds(target, start + unit * (size // len(unit)) + end)

    try:
        if (small := timed(SMALL)) < 0.03:  # Too quick to time, and most inputs are.
            return None
        times = [small]
        while len(times) < 3:
            times.append(timed(SMALL * 4 ** len(times)))
            if times[-1] < 9 * times[-2]:
                return None
        return f"quadratic: {', '.join(f'{each:.2f} s' for each in times)}"
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        return repr(error)[:200]


def hang(*_: object) -> None:
    """Stop a target that has run for too long. This handles the alarm signal."""
    raise SystemExit(f"no end within {HANG_S} s")


def main() -> int:
    """Try random inputs until the time is up, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    signal.signal(signal.SIGALRM, hang)
    random, counts, deadline = (
        Random(args.seed),
        Counter(inputs=0, faults=0),
        time.time() + args.seconds,
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, target in cycle(targets(Path(folder)).items()):
            if time.time() > deadline:
                break
            sizes = (random.randint(0, 2), random.choice([1, 1, 2, 3]), random.randint(0, 2))
            shape = ["".join(random.choices(FRAGMENTS, k=size)) for size in sizes]
            counts["inputs"] += 1
            if found := fault(target, *shape):
                counts["faults"] += 1
                print(json.dumps({"target": name, "input": shape, "fault": found}), flush=True)
    print(json.dumps(counts))
    return int(counts["faults"] > 0)


if __name__ == "__main__":
    sys.exit(main())
