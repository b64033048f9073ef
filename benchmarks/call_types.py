"""Measures how well, and how fast, requests are matched to call types. It needs no model."""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from random import Random

import prompt_families
from prompt_families import Family, Request, make_tool

from reactune.examples.shop.customers import make_conversation
from reactune.prompts import call_types, learning, samples
from reactune.prompts.prompt import Prompt
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.requests import as_chat_with_rules

LOGS = Path(__file__).parents[2] / "shared" / "data" / "logs"
LEARNT, LATER = range(160), range(160, 660)
EDITED_REQUESTS = 10
CALL_TYPES, TOOLS, PROMPT_BYTES, SHARED_BYTES = 20, 15, 8192, 1024
TIMED_REQUESTS = 1000
HOSTILE_SIZES = [8 << 10, 64 << 10, 1 << 20, 8 << 20]
TOO_SLOW_S = 5
WORDS = ["order", "refund", "parcel", "customer", "confirm", "policy", "never", "always", "check"]


def as_chat(request: Request) -> Json:
    """Return a request as the gateway reads it. It shares no object with any other request."""
    return as_chat_with_rules("/v1/chat/completions", json.loads(json.dumps(request.body())))


def learn(families: Iterable[Family]) -> list[Prompt]:
    """Return the call types that are learnt from the first conversations of some families."""
    chats = (as_chat(family(number)) for family in families for number in LEARNT)
    return learning.learn_call_types(map(samples.sample_of_request, chats))


def measure_family(family: Family, seed: int) -> Json:
    """Count the later requests that match, and the edited ones that do not."""
    prompts = learn([family])
    known = call_types.CallTypes(prompts)
    later = [family(number) for number in LATER]
    matched = [request for request in later if known.match(as_chat(request))]
    # Only a request that matches is edited. Any other would be refused with or without the edit.
    random = Random(seed)
    refused: dict[str, Json] = defaultdict(lambda: {"count": 0, "of": 0})
    for request in random.sample(matched, min(EDITED_REQUESTS, len(matched))):
        for kind, edited in prompt_families.edits(request, random):
            refused[kind]["count"] += not known.match(as_chat(edited))
            refused[kind]["of"] += 1
    total = {key: sum(share[key] for share in refused.values()) for key in ("count", "of")}
    return {
        "call_types": len(prompts),
        "later_matched": {"count": len(matched), "of": len(later)},
        "edits_refused": dict(sorted(refused.items())) | {"all edits": total},
    }


def make_rules(seed: str, size: int) -> str:
    """Return `size` bytes of random sentences, one a line."""
    random, text = Random(seed), ""
    while len(text) < size:
        text += " ".join(random.choices(WORDS, k=random.randint(6, 14))).capitalize() + ".\n"
    return text[: size - 2].rstrip() + ".\n"


def long_family(index: int) -> Family:
    """Return one of many families of 8 KB prompts. All have the same start and the same tools."""
    own_bytes = (PROMPT_BYTES - SHARED_BYTES) // 2
    template = (
        make_rules("shared", SHARED_BYTES)
        + "Today is {date}. The customer is {name}.\n"
        + make_rules(f"first {index}", own_bytes)
        + "Retrieved:\n{passage}\n"
        + make_rules(f"second {index}", own_bytes)
    )
    tools = [
        make_tool(f"tool_{number}", make_rules(f"tool {number}", 160), "id", "reason", "note")
        for number in range(TOOLS)
    ]
    return lambda number: Request(template, make_conversation(number).slots, tools, "Hello")


def time_match(known: call_types.CallTypes, request: Request) -> tuple[float, bool]:
    """Return the seconds that one match takes, and whether the request matched."""
    chat = as_chat(request)
    started = time.perf_counter()
    match = known.match(chat)
    return time.perf_counter() - started, bool(match)


def measure_latency(known: call_types.CallTypes, requests: Iterable[Request]) -> Json:
    """Return the median and the 99th percentile of the time to match."""
    seconds, matched = zip(*(time_match(known, request) for request in requests), strict=True)
    return {
        "median_ms": statistics.median(seconds) * 1000,
        "p99_ms": statistics.quantiles(seconds, n=100)[98] * 1000,
        "matched": {"count": sum(matched), "of": len(matched)},
    }


def measure_hostile(known: call_types.CallTypes, request: Request, fragment: str) -> list[Json]:
    """Time requests that repeat a fragment, and keep the slowest placement of each size.

    The text goes in each slot, with and without the template's end, and also replaces the prompt.
    """
    rows = []
    for size in HOSTILE_SIZES:
        text = (fragment * (size // len(fragment) + 1))[:size]
        placements = [replace(request, template=text)]
        for slot in prompt_families.SLOT.findall(request.template):
            filled = replace(request, values=request.values | {slot: text})
            placements += [filled, replace(filled, template=request.template[:-20])]
        seconds = max(min(time_match(known, each)[0] for _ in range(3)) for each in placements)
        rows.append({"bytes": size, "ms": seconds * 1000, "ns_per_byte": seconds * 1e9 / size})
        if seconds > TOO_SLOW_S:
            break
    return rows


def measure_speed() -> Json:
    """Time ordinary and hostile requests against many call types that look alike."""
    *families, unknown = [long_family(index) for index in range(CALL_TYPES + 1)]
    # Each family is learnt alone, so that the timing has all the types even if learning joins some.
    prompts = [prompt for family in families for prompt in learn([family])]
    known = call_types.CallTypes(prompts)
    numbers = range(LATER.start, LATER.start + TIMED_REQUESTS)
    last = [families[-1](number) for number in numbers]
    late_edits = (replace(each, template=each.template[:-20] + "Stop.") for each in last)
    latency = {
        "the last type": measure_latency(known, last),
        "no type": measure_latency(known, map(unknown, numbers)),
        "the last type, edited at its end": measure_latency(known, late_edits),
    }
    fixed_parts = prompt_families.SLOT.split(last[0].template)[::2]
    fragments = {
        "fragments of the template": "".join(part[:60] + part[-60:] for part in fixed_parts),
        "whole fixed parts": "".join(fixed_parts[1:-1]),
        "one long line": "word ",
        "many lines": "a\n",
        "many digits": "1234567890",
    }
    hostile = {name: measure_hostile(known, last[0], text) for name, text in fragments.items()}
    return {
        "call_types": len(prompts),
        "call_types_learnt_together": len(learn(families)),
        "latency": latency,
        "hostile": hostile,
    }


def describe_share(share: Json) -> str:
    """Write a count out of a total, with its percentage."""
    if not share["of"]:
        return "not measured"
    return f"{share['count']} of {share['of']} ({share['count'] / share['of']:.1%})"


def print_results(results: Json) -> None:
    """Print the results as text."""
    for name, family in results["families"].items():
        print(f"{name}: {family['call_types']} call type(s) from {len(LEARNT)} conversations")
        print(f"  {'later requests that match':<48}{describe_share(family['later_matched'])}")
        for kind, share in family["edits_refused"].items():
            print(f"  {'refused: ' + kind:<48}{describe_share(share)}")
    for name, reason in results["skipped"].items():
        print(f"{name}: skipped, because {reason}")
    speed = results["speed"]
    together = speed["call_types_learnt_together"]
    print(f"{CALL_TYPES} families that look alike, learnt together: {together} call type(s)")
    print(f"An 8 KB prompt with {TOOLS} tools, against {speed['call_types']} call types")
    for name, row in speed["latency"].items():
        times = f"median {row['median_ms']:.3f} ms, p99 {row['p99_ms']:.3f} ms"
        print(f"  {name:<36}{times}, matched {describe_share(row['matched'])}")
    for name, rows in speed["hostile"].items():
        print(f"Hostile input: {name}")
        for row in rows:
            size = f"{row['bytes'] >> 10:>6} KB"
            print(f"  {size}{row['ms']:>12.3f} ms{row['ns_per_byte']:>10.1f} ns a byte")


def main() -> None:
    """Measure every family and the speed, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=LOGS, help="The folder that has tau-bench/.")
    parser.add_argument("--seed", type=int, default=0, help="Chooses the edits.")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    families = {
        "shop": prompt_families.shop,
        "clinic, in Chinese": prompt_families.clinic,
        "tickets, in the user turn": prompt_families.tickets,
    }
    log, skipped = args.logs / "tau-bench" / "gpt-4o-airline.json", {}
    if log.is_file():
        families["tau-bench"] = prompt_families.read_tau_bench(log)
    else:
        skipped["tau-bench"] = f"{log} is missing"
    measured = {name: measure_family(family, args.seed) for name, family in families.items()}
    results = {"families": measured, "skipped": skipped, "speed": measure_speed()}
    if args.json:
        print(json.dumps(results))
    else:
        print_results(results)


if __name__ == "__main__":
    main()
