"""Measures how often the live gate is wrong, and how many conversations and labels it needs.

Conversations, judges and people are simulated. The intervals, the choice of what to label and the
rules for a pass, a fail and a fall are the product's. The gate looks after every conversation, and
a trial is covered only if every one of its intervals holds the true value.

With `--real LOGS`, the judge is the model of the `judge` settings, and the outcomes in those logs
stand in for a person's labels. Each trial draws its conversations from those runs.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import reactune
from reactune.curation.judge import judge_runs
from reactune.evaluation.sampling import STRATA, judge_agreement, next_stratum
from reactune.evaluation.sequential import (
    RECENT_WINDOWS,
    Counts,
    Floats,
    Interval,
    has_fallen,
    interval,
)
from reactune_serve.base.progress import note, with_progress

Figures = dict[str, Any]

MARGIN = 0.05
_REAL_LOOKS = 6_000
"""A success rate near a half takes the most labels."""
# For each side: the chance of each verdict in `STRATA`, for a good and then for a bad conversation.
JUDGES = {
    "no judge": [[[0, 0, 1], [0, 0, 1]]] * 2,
    "good judge": [[[0.95, 0.05, 0], [0.05, 0.95, 0]]] * 2,
    "biased judge": [[[0.99, 0.01, 0], [0.8, 0.2, 0]], [[0.85, 0.15, 0], [0.1, 0.9, 0]]],
    "useless judge": [[[0.7, 0.3, 0], [0.7, 0.3, 0]]] * 2,
}


@dataclass(frozen=True)
class Review:
    """A person labels conversations, of which some are there already and some still come."""

    judge: list[Any]
    teacher_rate: float = 0.9
    share: float = 0.5
    backlog: int = 10_000
    looks: int = 2_500
    """With a backlog, each look follows a label. With none, each follows a conversation."""


@dataclass(frozen=True)
class Feedback:
    """Some conversations get feedback. Delays are counted in conversations."""

    chance: float
    teacher_rate: float = 0.9
    share: float = 0.5
    complaint_delay: float = 0
    """The mean delay of bad feedback. That of good feedback is a tenth of it."""
    wait: float = 0
    votes: int = 3_000


CASES: dict[str, Review | Feedback] = {
    **{f"review, {name}": Review(judge) for name, judge in JUDGES.items()},
    "review, good judge, teacher 70%": Review(JUDGES["good judge"], teacher_rate=0.7),
    "review, good judge, teacher 99%": Review(JUDGES["good judge"], teacher_rate=0.99, looks=1_000),
    **{
        f"review as they come, {name}": Review(JUDGES[name], backlog=0, looks=4_000)
        for name in ("good judge", "biased judge")
    },
    "feedback on 85%": Feedback(0.85),
    "feedback on 85%, teacher 99%": Feedback(0.85, teacher_rate=0.99, votes=1_500),
    "feedback on 85%, canary of 10%": Feedback(0.85, share=0.1, votes=8_000),
    "feedback on 2%": Feedback(0.02),
    "feedback on 20%, late": Feedback(0.2, complaint_delay=300, wait=900),
}


class Tally:
    """Follows many trials through their looks."""

    def __init__(self, truth: float, trials: int) -> None:
        self.truth = truth
        self.covered = np.ones(trials, dtype=bool)
        self.failed = np.zeros(trials, dtype=bool)
        self.ever_passed = np.zeros(trials, dtype=bool)
        self.spent = np.full((trials, 2), np.inf)
        """The conversations and the labels at the first pass, unless a fail came before it."""

    def look(self, result: Interval, conversations: Floats, labels: Floats) -> None:
        """Note one look of every trial."""
        self.covered &= (result.low <= self.truth) & (self.truth <= result.high)
        passes = result.passes(MARGIN)
        is_first = passes & ~self.ever_passed & ~self.failed
        self.spent[is_first] = np.stack([conversations, labels], -1)[is_first]
        self.ever_passed |= passes
        self.failed |= result.fails(MARGIN) & ~passes


def simulate_review(
    case: Review, rates: list[float], trials: int, random: np.random.Generator
) -> Tally:
    """Run trials with one side for each of `rates`."""
    sides = len(rates)
    judge, rate = np.array(case.judge[:sides]), np.array(rates)[:, None]
    good_and_verdict = rate * judge[:, 0]
    verdicts = good_and_verdict + (1 - rate) * judge[:, 1]
    chance_good = (good_and_verdict / np.maximum(verdicts, 1e-12)).ravel()
    shares = [case.share, 1 - case.share] if sides == 2 else [1]
    arrivals = (verdicts * np.array(shares)[:, None]).ravel()

    sizes = random.multinomial(case.backlog, arrivals, trials).astype(float)
    labelled, good, every = np.zeros_like(sizes), np.zeros_like(sizes), np.arange(trials)
    counts = Counts(*(each.reshape(trials, sides, -1) for each in (sizes, labelled, good)))
    tally = Tally(rates[0] - sum(rates[1:]), trials)
    for look in range(case.looks):
        if not case.backlog:
            sizes[every, random.choice(len(arrivals), trials, p=arrivals)] += 1
        if case.backlog or look % 3 == 2:  # The person keeps up with a third of the traffic.
            stratum = next_stratum(counts, counts.labelled < counts.sizes, random.random(trials))
            labelled[every, stratum] += 1
            good[every, stratum] += random.random(trials) < chance_good[stratum]
        tally.look(interval(counts), sizes.sum(-1), labelled.sum(-1))
    return tally


def simulate_feedback(
    case: Feedback, rates: list[float], trials: int, random: np.random.Generator
) -> Tally:
    """Run trials. A look changes only when a vote begins to count, so only those are computed."""
    shape = (case.votes, trials)
    is_teachers = random.random(shape) >= case.share
    is_good = random.random(shape) < np.where(is_teachers, rates[1], rates[0])
    started = random.geometric(case.chance, shape).cumsum(0)
    delays = random.exponential(1, shape) * case.complaint_delay * np.where(is_good, 0.1, 1)
    counts_from = started + np.maximum(delays, case.wait)

    good, rated, every = np.zeros((trials, 2)), np.zeros((trials, 2)), np.arange(trials)
    tally = Tally(rates[0] - rates[1], trials)
    for votes in counts_from.argsort(0):
        side = is_teachers[votes, every].astype(int)
        rated[every, side] += 1
        good[every, side] += is_good[votes, every]
        result = interval(Counts.of_outcomes(good, rated))
        tally.look(result, counts_from[votes, every], rated.sum(-1))
    return tally


def measure(case: Review | Feedback, trials: int, random: np.random.Generator) -> Figures:
    """Return the figures of a student that is worse by the margin, and of an equal one."""
    simulate: Any = simulate_review if isinstance(case, Review) else simulate_feedback
    rate = case.teacher_rate
    worse = simulate(case, [rate - MARGIN, rate], trials, random)
    equal = simulate(case, [rate, rate], trials, random)
    conversations, labels = np.median(equal.spent, axis=0)
    return {
        "false_pass": worse.ever_passed.mean(),
        "coverage": min(worse.covered.mean(), equal.covered.mean()),
        "power": np.isfinite(equal.spent[:, 0]).mean(),
        "false_fail": equal.failed.mean(),
        "conversations": round(conversations) if np.isfinite(conversations) else None,
        "labels": round(labels) if np.isfinite(labels) else None,
    }


def measure_falls(trials: int, random: np.random.Generator) -> Figures:
    """After a pass at 90%, see how soon a fall is found, and how often one that is not there."""
    before, after, teacher_share = 600, 1_500, 0.05
    figures: Figures = {}
    for rate in (0.9, 0.7, 0.4):
        chances = np.r_[np.full(before, 0.9), np.full(after, rate)][:, None]
        outcomes = random.random((before + after, trials)) < chances
        student = np.vstack([np.zeros(trials), outcomes.cumsum(0)])
        teacher_good = random.binomial(before, 0.9, trials).astype(float)
        teacher_count, found = np.full(trials, float(before)), np.full(trials, np.inf)
        for count in range(before + 1, before + after + 1):
            arrives = random.random(trials) < teacher_share / (1 - teacher_share)
            teacher_count += arrives
            teacher_good += arrives & (random.random(trials) < 0.9)
            left = np.flatnonzero(np.isinf(found))
            windows = np.array([length for length in RECENT_WINDOWS if length <= count])
            recent = student[count, left] - student[count - windows][:, left]
            good = np.stack(np.broadcast_arrays(recent, teacher_good[left]), -1)
            total = np.stack(np.broadcast_arrays(windows[:, None], teacher_count[left]), -1)
            found[left[has_fallen(Counts.of_outcomes(good, total), MARGIN).any(0)]] = count - before
        median = np.median(found)
        figures[f"student at {rate:.0%}"] = {
            "found": np.isfinite(found).mean(),
            "outcomes": round(median) if np.isfinite(median) else None,
        }
    return figures


def judge_logs(logs: list[Path], settings: list[str]) -> Floats:
    """Count the judge's verdicts, by `STRATA`, on the successes and then on the failures."""
    config = reactune.load_config(None, settings)
    if not config.judge.base_url:
        raise SystemExit("--real needs a judge. Add: --set judge.base_url=URL")
    with tempfile.TemporaryDirectory() as scratch:
        reactune.import_logs(logs, Path(scratch, "runs.jsonl"), config)
        runs = list(reactune.read_trajectories(Path(scratch, "runs.jsonl")))
        runs = [run for run in runs if run.outcome in STRATA[:2]]
        if len({run.outcome for run in runs}) < 2:
            raise SystemExit("--real needs logs with both successes and failures. Add more logs.")
        hidden = (run.model_copy(update={"outcome": "unverified"}) for run in runs)
        judged = with_progress(
            "judge", judge_runs(hidden, config.judge, config.redact, Path(scratch))
        )
        table = np.zeros((2, len(STRATA)))
        for verdict, run in zip(judged, runs, strict=True):
            stratum = STRATA.index(verdict.outcome if verdict.outcome in STRATA else None)
            table[STRATA.index(run.outcome), stratum] += 1
    return table


def measure_real(table: Floats, trials: int, seed: int, looks: int = _REAL_LOOKS) -> Figures:
    """Measure the intervals on samples of the runs that `judge_logs` has counted."""
    random, runs = np.random.default_rng(seed), int(table.sum())
    rate, sizes = table[0].sum() / runs, table.sum(0, keepdims=True)
    judge = [(table / table.sum(1, keepdims=True)).tolist()] * 2
    alone = simulate_review(Review(judge, backlog=runs, looks=runs), [rate], trials, random)
    figures = measure(Review(judge, teacher_rate=rate, looks=looks), trials, random)
    no_judge = Review(JUDGES["no judge"], teacher_rate=rate, looks=looks)
    return figures | {
        "labels_with_no_judge": measure(no_judge, trials, random)["labels"],
        "runs": runs,
        "success_rate": rate,
        "judges_success_rate": sizes[0, 0] / runs,
        **judge_agreement(Counts(sizes, sizes, table[:1])),
        "verdicts_on_successes": table[0].tolist(),
        "verdicts_on_failures": table[1].tolist(),
        "coverage_of_the_rate": alone.covered.mean(),
    }


def measure_all(trials: int, seed: int) -> Figures:
    """Return the figures of each case, and the worst of them."""
    random, cases = np.random.default_rng(seed), {}
    for name, case in CASES.items():
        cases[name] = measure(case, trials, random)
        note(f"{name}: {json.dumps(cases[name])}")
    return {
        "trials": trials,
        "false_pass": max(case["false_pass"] for case in cases.values()),
        "coverage": min(case["coverage"] for case in cases.values()),
        "power": min(case["power"] for case in cases.values()),
        "labels_with_a_good_judge": cases["review, good judge"]["labels"]
        / cases["review, no judge"]["labels"],
        "cases": cases,
        "falls": measure_falls(trials, random),
    }


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--real", type=Path, nargs="+", metavar="LOGS")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--json", action="store_true", help="print the figures on one line")
    args = parser.parse_args()
    if args.real:
        figures = measure_real(judge_logs(args.real, args.set), args.trials, args.seed)
    else:
        figures = measure_all(args.trials, args.seed)
    print(json.dumps(figures, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
