"""Adds up the requests, costs and labels of one call type."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from reactune.core.json_values import dump
from reactune.core.trajectory import Trajectory
from reactune.evaluation.metrics import ratio
from reactune.llm.prices import NoPriceError, PriceList
from reactune.prompts.matching import Match
from reactune.prompts.student_view import StudentView
from reactune.prompts.unused_fields import without_unused_fields
from reactune.workflows.audit.requests import LoggedRequest
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.tokens import estimate_tokens
from reactune_serve.protocols.usage import Usage

_ALL_MEASURED = 200
_MEASURED_ONE_IN = 11
"""Sizes are only used as shares, so after the first requests a sample of them is enough."""


@dataclass
class Tally:
    """The totals of one call type, or of the requests that have none."""

    requests: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    details: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    prompt_chars: int = 0
    slot_chars: int = 0
    tokens: Counter[str] = field(default_factory=Counter)
    """Estimates of the prompt tokens `now`, and of a student's with `all` or `used` results."""
    usages: defaultdict[str, list[Usage]] = field(default_factory=lambda: defaultdict(list))
    """The teacher's usage, by model."""
    has_estimated_usage: bool = False

    def add_request(self, request: LoggedRequest, run: Trajectory, refusal: Json | None) -> None:
        """Count a request, what the teacher was paid for it, and why no student would get it."""
        self.requests += 1
        if refusal:
            self.reasons[refusal["reason"]] += 1
            if "detail" in refusal:
                self.details[refusal["detail"]] += 1
        step = request.step
        if step.by == "student" or step.masked == "cached":
            return
        usage = step.usage
        if usage is None:
            self.has_estimated_usage = True
            reply = [step.thought, step.answer, [call.arguments for call in step.calls]]
            usage = Usage(
                prompt_tokens=estimate_tokens(request.chat),
                completion_tokens=estimate_tokens(reply),
            )
        self.usages[step.model or run.origin.name].append(usage)

    def add_sizes(self, chat: Json, match: Match, view: StudentView, unused: Json) -> None:
        """Measure how much of a request is fixed, and how large it would be for a student."""
        if self.requests > _ALL_MEASURED and self.requests % _MEASURED_ONE_IN:
            return
        slots = match.prompt.slots
        sent = (value for name, value in match.slots.items() if value != slots[name].usual)
        self.slot_chars += sum(map(len, sent))
        self.prompt_chars += _count_chars(chat["messages"]) - _count_chars(match.messages)
        self.prompt_chars += sum(len(dump(tool)) for tool in chat["tools"])
        messages = view.request(chat, match)["messages"]
        self.tokens["now"] += estimate_tokens([chat["messages"], chat["tools"]])
        self.tokens["all"] += estimate_tokens(messages)
        self.tokens["used"] += estimate_tokens(without_unused_fields(messages, unused))

    def figures(self, prices: PriceList) -> Json:
        """Return the totals as `audit` reports them."""
        labelled = self.outcomes["success"] + self.outcomes["failure"]
        static_chars = self.prompt_chars - self.slot_chars
        return {
            "requests": self.requests,
            "servable": self.requests - self.reasons.total(),
            "reasons": dict(self.reasons.most_common()),
            "details": dict(self.details.most_common()),
            "static_share": ratio(static_chars, self.prompt_chars, digits=4),
            "usd": self._usd(prices),
            "usd_is_estimated": self.has_estimated_usage,
            "runs": self.outcomes.total(),
            "labelled": labelled,
            "successful": self.outcomes["success"],
            "student_prompt_share": {
                results: ratio(self.tokens[results], self.tokens["now"], digits=4)
                for results in ("all", "used")
            },
        }

    def _usd(self, prices: PriceList) -> float | None:
        """Return the teacher's cost. Each reply is priced alone, as a price may have tiers."""
        total = 0.0
        for model, usages in self.usages.items():
            try:
                total += sum(_price(prices, model, usage) for usage in usages)
            except NoPriceError:
                return None
        return round(total, 6)


def _price(prices: PriceList, model: str, usage: Usage) -> float:
    try:
        return prices.teacher_usd(model, usage)
    except NoPriceError:  # A log of whole runs often names no model.
        return prices.teacher_usd(prices.teacher_model or model, usage)


def _count_chars(messages: Iterable[Json]) -> int:
    return sum(len(message["content"]) for message in messages)
