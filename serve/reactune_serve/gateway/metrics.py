"""Keeps the gateway's counters, for Prometheus and for the live page."""

from collections import defaultdict, deque
from statistics import quantiles

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.usage import Usage

_LATENCY_BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_RECENT_LATENCIES = 1000
"""How many of the latest requests the percentiles on the live page cover."""


class Metrics:
    """The counters of one gateway, in a Prometheus registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"reactune_{name}", text, labels, registry=self.registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"reactune_{name}", text, labels, registry=self.registry)

        self.requests = counter("requests", "Exchanges.", "served_by", "ended")
        self.call_types = counter(
            "call_type_requests", "Exchanges by call type.", "call_type", "served_by"
        )
        self.unrecorded = counter("unrecorded", "POSTs that passed without a record.", "path")
        self.refusals = counter("refusals", "Requests that the gateway refused.", "code")
        self.tokens = counter("tokens", "Tokens.", "served_by", "kind", "basis")
        self.cost = counter("cost_usd", "Spend on the teacher.", "basis")
        self._cost_by_call_type: dict[str, tuple[int, float]] = {}
        """The teacher's priced replies, and what they cost."""
        self.unpriced = counter("unpriced", "Teacher replies of a model without a price.")
        self.escalations = counter("escalations", "Steps handed to the teacher.", "reason")
        self.shadow = counter("shadow", "Steps that the student ran unseen.", "result")
        self.recording_faults = counter("recording_faults", "Records that were not written.")
        self.alerts = counter("alerts", "Alerts.")
        self.in_flight = gauge("in_flight", "Open requests.")
        self.spend = gauge("period_spend_usd", "Spend on the teacher in this period.")
        self._latency = Histogram(
            "reactune_latency_seconds",
            "From request to last chunk.",
            ["served_by"],
            buckets=_LATENCY_BUCKETS_S,
            registry=self.registry,
        )
        self._recent_latencies: dict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=_RECENT_LATENCIES)
        )

    def count_exchange(self, served_by: str, ended: str, seconds: float) -> None:
        """Count a request that has ended. Only a complete one counts towards the latency."""
        self.requests.labels(served_by, ended).inc()
        if ended == "complete":
            self._latency.labels(served_by).observe(seconds)
            self._recent_latencies[served_by].append(seconds)

    def count_usage(self, served_by: str, usage: Usage, *, estimated: bool) -> None:
        """Count tokens. They are `estimated` if the server reported none."""
        self.tokens.labels(served_by, "prompt", _basis(estimated)).inc(usage.prompt_tokens)
        self.tokens.labels(served_by, "completion", _basis(estimated)).inc(usage.completion_tokens)

    def count_cost(self, usd: float | None, call_type: str | None, *, estimated: bool) -> None:
        """Count what a reply of the teacher cost. None means that its model has no price."""
        if usd is None:
            self.unpriced.inc()
            return
        self.cost.labels(_basis(estimated)).inc(usd)
        name = call_type or "unknown"
        replies, total_usd = self._cost_by_call_type.get(name, (0, 0.0))
        self._cost_by_call_type[name] = (replies + 1, total_usd + usd)

    def snapshot(self) -> Json:
        """Return the latencies, and each counter as a number or as objects nested by label."""
        figures: Json = {}
        for family in self.registry.collect():
            if family.type == "histogram":
                continue
            name = family.name.removeprefix("reactune_")
            figures[name] = {}
            for sample in family.samples:
                if not sample.name.endswith("_created"):
                    _set_nested(figures, [name, *sample.labels.values()], sample.value)
        figures["latency_s"] = {
            served_by: _percentiles(seconds)
            for served_by, seconds in self._recent_latencies.items()
        }
        figures["savings"] = [
            self._savings(name, served.get("student", 0))
            for name, served in figures["call_type_requests"].items()
        ]
        return figures

    def _savings(self, call_type: str, student_replies: float) -> Json:
        """Price the student's replies at the mean of the teacher's replies of the same type."""
        replies, usd = self._cost_by_call_type.get(call_type, (0, 0.0))
        saved = None if student_replies else 0.0
        if replies:
            saved = student_replies * usd / replies
        return {"call_type": call_type, "teacher_usd": usd, "saved_usd": saved}


def _basis(estimated: bool) -> str:
    return "estimated" if estimated else "reported"


def _set_nested(tree: Json, keys: list[str], value: float) -> None:
    *parent_keys, last_key = keys
    for key in parent_keys:
        tree = tree.setdefault(key, {})
    tree[last_key] = value


def _percentiles(seconds: deque[float]) -> Json:
    if len(seconds) == 1:  # `quantiles` needs two values.
        return {"p50": seconds[0], "p95": seconds[0]}
    cuts = quantiles(seconds, n=20, method="inclusive")  # At 5%, 10%, and so on up to 95%.
    return {"p50": cuts[9], "p95": cuts[18]}
