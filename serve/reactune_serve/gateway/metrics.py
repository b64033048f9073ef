"""The gateway's counters, for Prometheus and for its own page."""

from collections import defaultdict, deque
from statistics import quantiles

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.usage import Usage

_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_RECENT = 1000


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"reactune_{name}", text, labels, registry=self.registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"reactune_{name}", text, labels, registry=self.registry)

        self.requests = counter("requests", "Exchanges.", "served_by", "ended")
        self.refusals = counter("refusals", "Requests that the gateway refused.", "code")
        self.tokens = counter("tokens", "Tokens.", "served_by", "kind", "basis")
        self.cost = counter("cost_usd", "Spend on the teacher.", "basis")
        self.unpriced = counter("unpriced", "Teacher replies of a model without a price.")
        self.escalations = counter("escalations", "Steps handed to the teacher.", "reason")
        self.shadow = counter("shadow", "Steps that the student ran unseen.", "result")
        self.recording_faults = counter("recording_faults", "Records that were not written.")
        self.alerts = counter("alerts", "Spend alerts.")
        self.in_flight = gauge("in_flight", "Open requests.")
        self.spend = gauge("period_spend_usd", "Spend on the teacher in this period.")
        self._seconds = Histogram(
            "reactune_latency_seconds",
            "From request to last chunk.",
            ["served_by"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))

    def count_exchange(self, served_by: str, ended: str, seconds: float) -> None:
        """Count a request that has ended. Only a complete one counts towards the latency."""
        self.requests.labels(served_by, ended).inc()
        if ended == "complete":
            self._seconds.labels(served_by).observe(seconds)
            self._recent[served_by].append(seconds)

    def count_usage(self, served_by: str, usage: Usage, *, estimated: bool) -> None:
        """Count tokens. They are `estimated` if the server reported none."""
        self.tokens.labels(served_by, "prompt", _basis(estimated)).inc(usage.prompt_tokens)
        self.tokens.labels(served_by, "completion", _basis(estimated)).inc(usage.completion_tokens)

    def count_cost(self, usd: float | None, *, estimated: bool) -> None:
        """Count what a reply of the teacher cost. None means that its model has no price."""
        if usd is None:
            self.unpriced.inc()
        else:
            self.cost.labels(_basis(estimated)).inc(usd)

    def snapshot(self) -> Json:
        """Each counter as a number, or as objects nested by its labels."""
        found: Json = {}
        for family in self.registry.collect():
            name = family.name.removeprefix("reactune_")
            if family.type == "histogram":
                continue
            found[name] = {}
            for sample in family.samples:
                if not sample.name.endswith("_created"):
                    *path, last = name, *sample.labels.values()
                    place = found
                    for key in path:
                        place = place.setdefault(key, {})
                    place[last] = sample.value
        return found | {"latency_s": {who: _spread(s) for who, s in self._recent.items()}}


def _basis(estimated: bool) -> str:
    return "estimated" if estimated else "reported"


def _spread(seconds: deque[float]) -> Json:
    cuts = quantiles(seconds, n=20, method="inclusive") if len(seconds) > 1 else [seconds[0]] * 19
    return {"p50": cuts[9], "p95": cuts[18]}
