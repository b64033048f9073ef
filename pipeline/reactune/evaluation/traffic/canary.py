"""The live gate: compares the outcomes of a canary's two sides, by conversation and call type.

There are two kinds of outcome, and they are never mixed. *Feedback* is whatever clients post, so
it measures only the conversations that get some. *Review* is a person's labels on a random sample,
with the judge's help, and it measures all conversations.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from reactune.config.evaluation import GateSettings, LiveSettings
from reactune.evaluation.sampling import forecast
from reactune.evaluation.sequential import Counts, describe_interval, interval
from reactune.evaluation.traffic.alarms import find_drift, find_fall, find_outage
from reactune.evaluation.traffic.opinions import Opinions
from reactune.evaluation.traffic.reading import MAX_CONVERSATIONS, Conversation
from reactune.evaluation.traffic.sample import Member, Sample
from reactune.store.labels import LabelFile
from reactune_serve.base.json_values import Json

SIDES = ("student", "teacher")

_SHARE_OF_FEEDBACK_TO_WAIT_FOR = 0.95
_MAX_DESIGN_EFFECT = 1.25
"""How many conversations, itself included, may share the key of an average conversation."""
_NO_CONVERSATIONS = "No conversation of the canary has ended yet. Let the agent work."


def ended(conversations: Sequence[Conversation], wait_s: float, now: float) -> list[Conversation]:
    """Return the conversations that have had no request for `wait_s`."""
    return [each for each in conversations if each.ended <= now - wait_s]


def by_call_type(conversations: Sequence[Conversation]) -> dict[str, list[Conversation]]:
    """Group the conversations that have a side. The call type with the most steps comes first."""
    groups = defaultdict(list)
    for conversation in conversations:
        if conversation.side:
            groups[conversation.call_type].append(conversation)
    steps = {name: sum(each.steps.total() for each in group) for name, group in groups.items()}
    return {name: groups[name] for name in sorted(groups, key=lambda name: -steps[name])}


def review_sample(group: Sequence[Conversation], opinions: Opinions, labels: LabelFile) -> Sample:
    """Return the sample of one call type's conversations."""
    members = [
        Member(each.subject, SIDES.index(str(each.side)))
        for each in group
        if each.number < MAX_CONVERSATIONS
    ]
    return Sample(members, len(SIDES), opinions.read(), opinions.key, labels)


class LiveGate:
    """Gives the verdict on the conversations of a trial."""

    def __init__(
        self, gate: GateSettings, live: LiveSettings, opinions: Opinions, labels: LabelFile
    ) -> None:
        self._gate = gate
        self._live = live
        self._opinions = opinions
        self._labels = labels

    def verdict(self, conversations: Sequence[Conversation], now: float) -> Json:
        """Return `verdict` and `why`, and the same with their figures under `call_types`.

        The verdict is that of the busiest call type, unless any type fails or traffic drifts.
        """
        groups = by_call_type(ended(conversations, self._live.wait_s, now))
        covered = _covered_types(groups)
        call_types = {
            name: self._of_call_type(group, now) | {"covers": covered.get(name, [])}
            for name, group in groups.items()
        }
        result = {"margin": self._gate.margin, "call_types": call_types}
        if outage := find_outage(conversations, self._live.max_drift):
            return result | {"verdict": "fail", "why": outage}
        if drift := find_drift(conversations, self._live.max_drift):
            return result | {"verdict": "fail", "why": f"Traffic has drifted. {drift}"}
        if not call_types:
            return result | {"verdict": "too_few_tasks", "why": _NO_CONVERSATIONS}
        name = min(call_types, key=lambda name: call_types[name]["verdict"] != "fail")
        decisive = call_types[name]
        return result | {"verdict": decisive["verdict"], "why": f"{name}: {decisive['why']}"}

    def _of_call_type(self, group: Sequence[Conversation], now: float) -> Json:
        own = [each for each in group if each.side == "student"]
        steps = sum(each.steps.total() for each in own)
        student_share = sum(each.student_steps for each in own) / steps if steps else None
        sources = {"review": self._by_review(group), "feedback": self._by_feedback(group, now)}
        fall = find_fall(group, self._opinions.read(), self._gate.margin)
        verdict, why = _combine(sources, fall)
        if verdict == "pass" and (objection := self._object_to_trial(group, student_share or 0)):
            verdict, why = "withheld", objection
        return {
            "verdict": verdict,
            "why": why,
            "conversations": {"student": len(own), "teacher": len(group) - len(own)},
            "student_share": student_share,
            **sources,
        }

    def _object_to_trial(self, group: Sequence[Conversation], student_share: float) -> str | None:
        if student_share < self._gate.min_student_share:
            return (
                "The teacher did nearly all the work on the student's side too, so this says "
                "little about the student. Improve it, or lower gate.min_student_share."
            )
        repeats = Counter(each.key for each in group).values()
        if sum(count**2 for count in repeats) > _MAX_DESIGN_EFFECT * len(group):
            return (
                "The same questions recur and always get the same side, so the two sides do not "
                "get alike work. Have the agent send the X-Reactune-Session header."
            )
        return None

    def _by_review(self, group: Sequence[Conversation]) -> Json:
        sample = review_sample(group, self._opinions, self._labels)
        figures, counts = sample.describe(self._gate.margin), sample.counts
        objection = self._object_to_teacher(counts)
        if sample.unsure > self._gate.max_errors * (sample.unsure + figures["labels"]):
            objection = (
                f"{sample.unsure:,} drawn conversations are marked as unsure. Decide them, or "
                "raise gate.max_errors."
            )
        text = f"By {figures['labels']:,} labels on a random sample, the student's success rate"
        return figures | self._decide(counts, text, objection, _labels_to_go(figures))

    def _by_feedback(self, group: Sequence[Conversation], now: float) -> Json:
        # Complaints may come later than praise. So a conversation counts only when most feedback
        # on others of its age has come.
        delays = [each.voted - each.started for each in group if each.votes]
        wait_s = float(np.quantile(delays, _SHARE_OF_FEEDBACK_TO_WAIT_FOR)) if delays else 0
        group = [each for each in group if each.started <= now - wait_s]
        outcomes = Counter((each.side, each.feedback) for each in group)
        good = [outcomes[side, True] for side in SIDES]
        rated = [outcomes[side, True] + outcomes[side, False] for side in SIDES]
        counts = Counts.of_outcomes(good, rated)
        objection = self._object_to_teacher(counts) or _object_to_silence(group)
        if not self._live.feedback:
            objection = "Only a review can pass it, because live.feedback is false."
        text = f"By the feedback on {sum(rated):,} conversations, the student's share of good ones"
        needed = forecast(counts, self._gate.margin)
        to_go = f"About {needed.labels:,} more need feedback." if needed else ""
        result = self._decide(counts, text, objection, to_go)
        if result["verdict"] == "pass" and good == rated:
            result["why"] += " No feedback was bad, so check that your agent can send such."
        return result | {
            "good": dict(zip(SIDES, good, strict=True)),
            "rated": dict(zip(SIDES, rated, strict=True)),
            **describe_interval(counts),
        }

    def _object_to_teacher(self, counts: Counts) -> str | None:
        if counts.good[1].sum() > self._gate.margin * counts.labelled[1].sum():
            return None
        return "Even the teacher's conversations are nearly all bad. Are the good ones labelled?"

    def _decide(self, counts: Counts, subject: str, objection: str | None, to_go: str) -> Json:
        """Return the `verdict` and `why` of one kind of outcome. Both are empty with no outcome."""
        if not counts.labelled.sum(-1).all():
            return {"verdict": "too_few_tasks", "why": ""}
        result, margin = interval(counts), self._gate.margin
        estimate, low, high = (f"{100 * value:+.1f}" for value in result)
        why = f"{subject} differs by {estimate} points (95% interval {low} to {high})."
        if result.fails(margin):
            return {"verdict": "fail", "why": f"{why} The student is worse."}
        if not result.passes(margin):
            return {"verdict": "too_few_tasks", "why": f"{why} {to_go}".strip()}
        if objection:
            return {"verdict": "withheld", "why": f"{why} {objection}"}
        return {
            "verdict": "pass",
            "why": f"{why} That rules out a loss of {100 * margin:g} points.",
        }


def _combine(sources: Mapping[str, Json], fall: str | None) -> tuple[str, str]:
    """Return one verdict with its reason. A fail comes before a pass."""
    if fall:
        return "fail", fall
    for verdict in ("fail", "pass", "withheld"):
        for source in sources.values():
            if source["verdict"] == verdict:
                return verdict, source["why"]
    reasons = " ".join(source["why"] for source in sources.values() if source["why"])
    advice = "Label conversations with reactune review, or post feedback."
    return "too_few_tasks", reasons or f"One side has no outcome yet. {advice}"


def _object_to_silence(group: Sequence[Conversation]) -> str | None:
    """Object if the student's users give feedback less often. They may just leave."""
    complete = [each for each in group if each.number < MAX_CONVERSATIONS]
    totals = [sum(each.side == side for each in complete) for side in SIDES]
    rated = [sum(each.side == side and bool(each.votes) for each in complete) for side in SIDES]
    if interval(Counts.of_outcomes(rated, totals)).high >= 0:
        return None
    return (
        "But the student's conversations get feedback less often than the teacher's, so the two "
        "cannot be compared. Label a sample with: reactune review"
    )


def _labels_to_go(figures: Json) -> str:
    if figures["labels_needed"] is None:
        return "At this difference, no practical number of labels would decide."
    text = f"About {figures['labels_needed']:,} more labels are needed"
    if figures["conversations_needed"]:
        return f"{text}, and {figures['conversations_needed']:,} more conversations."
    return f"{text}."


def _covered_types(groups: Mapping[str, Sequence[Conversation]]) -> dict[str, list[str]]:
    """Give each call type to the group that holds most of its steps. A session may mix types."""
    steps: dict[str, Counter[str]] = defaultdict(Counter)
    for name, group in groups.items():
        for conversation in group:
            for call_type, count in conversation.steps.items():
                steps[call_type][name] += count
    covered = defaultdict(list)
    for call_type, by_group in steps.items():
        covered[by_group.most_common(1)[0][0]].append(call_type)
    return covered
