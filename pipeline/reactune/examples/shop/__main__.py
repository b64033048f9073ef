"""The commands of the shop example: `teacher`, `chat`, `tasks` and `answer`."""

import argparse
import json
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from reactune.examples.shop.agent import Client, SetupError, play
from reactune.examples.shop.customers import make_conversation
from reactune.examples.shop.prompts import Json

_VOTING_SHARE = 0.85
_MAX_NUMBER = 10_000_000


def serve_teacher(options: argparse.Namespace) -> None:
    """Serve the scripted teacher on loopback. It is a program, not a model."""
    from reactune.examples.shop.teacher import TeacherServer  # Only this command needs a server.

    try:
        server = TeacherServer(options.port)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot use port {options.port} ({error}). Change --port.") from None
    with server:
        print(f"The scripted teacher (not a model) is at {server.base_url}", flush=True)
        server.serve_forever()


def chat(options: argparse.Namespace) -> None:
    """Play conversations against $OPENAI_BASE_URL, and say who served them."""
    numbers = _numbers(options)
    if options.concurrency < 1:
        raise SetupError("--concurrency must be at least 1.")
    totals: Counter[str] = Counter()
    requests: Counter[tuple[str, str, str]] = Counter()
    tokens: Counter[tuple[str, str, str]] = Counter()
    wrong = []
    with ThreadPoolExecutor(options.concurrency) as pool:
        visits = pool.map(lambda n: _visit(n, not options.no_feedback, options.pause), numbers)
        for client, counts, mistake in visits:
            totals.update(counts)
            requests.update(client.requests)
            tokens.update(client.prompt_tokens)
            if mistake:
                wrong.append(mistake)
    calls = [
        dict(zip(("kind", "served_by", "reason"), key, strict=True))
        | {"requests": count, "prompt_tokens": tokens[key]}
        for key, count in sorted(requests.items())
    ]
    summary = {
        "conversations": len(numbers),
        "right": len(numbers) - len(wrong),
        "votes": totals["votes"],
        "votes_recorded": totals["recorded"],
        "prompt_tokens": tokens.total(),
        "calls": calls,
        "wrong": wrong,
    }
    print(json.dumps(summary) if options.json else _as_table(summary))


def _visit(number: int, feedback: bool, pause_s: int) -> tuple[Client, dict[str, int], Json | None]:
    """Play one conversation. Return its client, its count of votes, and its mistake if any."""
    time.sleep(pause_s)
    conversation, client = make_conversation(number), Client()
    result = play(conversation, client.complete)
    right = result.answer == conversation.answer
    votes = {}
    if feedback and result.last_reply_id and Random(f"vote {number}").random() < _VOTING_SHARE:
        votes = {"votes": 1, "recorded": int(client.vote(result.last_reply_id, right))}
    if right:
        return client, votes, None
    return client, votes, {"number": number, "got": result.answer, "expected": conversation.answer}


def _as_table(summary: Json) -> str:
    row = "{:<7}{:<11}{:<22}{:>9}{:>15}"
    lines = [row.format("call", "served by", "why", "requests", "prompt tokens")]
    lines += [row.format(*call.values()) for call in summary["calls"]]
    lines.append(f"{summary['right']} of {summary['conversations']} conversations were right.")
    if summary["votes"]:
        lines.append(f"{summary['votes_recorded']} of {summary['votes']} votes were recorded.")
    return "\n".join(lines)


def print_tasks(options: argparse.Namespace) -> None:
    """Print conversations as JSONL tasks, with their right answers."""
    for number in _numbers(options):
        conversation = make_conversation(number)
        turns = " / ".join(turn.text for turn in conversation.turns)
        question = f"Customer {conversation.customer_id}: {turns}"
        task = {"id": f"shop-{number}", "question": question, "answer": conversation.answer}
        print(json.dumps(task | {"number": number}))


def answer(options: argparse.Namespace) -> None:
    """Play the task on stdin against $OPENAI_BASE_URL, and print its answer. For eval.command."""
    try:
        number = _whole_number(str(json.loads(sys.stdin.readline())["number"]))
    except (ValueError, LookupError, TypeError, argparse.ArgumentTypeError):
        raise SetupError("stdin, line 1: not a task. Send a line that `tasks` printed.") from None
    result = play(make_conversation(number), Client().complete)
    print(json.dumps({"answer": result.answer, "title": result.title}))


def _numbers(options: argparse.Namespace) -> range:
    if options.stop <= options.start:
        raise SetupError("TO must be greater than FROM. For example, 0 20 is the first day.")
    return range(options.start, options.stop)


def _whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_NUMBER:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {_MAX_NUMBER}")
    return int(text)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m reactune.examples.shop",
        description="The support agent of an invented shop, with synthetic customers.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    functions = {"teacher": serve_teacher, "chat": chat, "tasks": print_tasks, "answer": answer}
    commands = {}
    for name, function in functions.items():
        text = function.__doc__
        commands[name] = subparsers.add_parser(name, help=text, description=text)
        commands[name].set_defaults(run=function)
    for name in ("chat", "tasks"):
        add = commands[name].add_argument
        add("start", metavar="FROM", type=_whole_number, help="the first conversation; 20 a day")
        add("stop", metavar="TO", type=_whole_number, help="the one after the last")
    add = commands["teacher"].add_argument
    add("--port", type=_whole_number, default=8100, help="default: 8100; 0 takes a free port")
    add = commands["chat"].add_argument
    add("--no-feedback", action="store_true", help="send no thumbs-up or thumbs-down")
    add("--concurrency", type=_whole_number, default=4, help="conversations at once; default: 4")
    add("--pause", type=_whole_number, default=0, help="seconds before each conversation")
    add("--json", action="store_true", help="print JSON, which also lists the wrong answers")
    return parser


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _make_parser().parse_args(arguments)
    try:
        options.run(options)
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


if __name__ == "__main__":
    sys.exit(main())
