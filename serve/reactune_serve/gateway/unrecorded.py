"""Counts the POST requests that go to the teacher without being understood or recorded."""

import re
from collections.abc import Sequence

from reactune_serve.base.progress import note
from reactune_serve.gateway.metrics import Metrics

_MAX_LABELS = 32
_MAX_SEGMENTS = 5
_VERSION = re.compile(r"v\d(alpha|beta)?\d?")
_RESOURCE = re.compile(r"[a-z_]{1,24}")
_COUNTS_TOKENS = re.compile(r"[/:](count_tokens|input_tokens|countTokens)$")
_API_WORDS = {
    *("audio", "batches", "cancel", "chat", "compact", "completions", "deployments", "edits"),
    *("embeddings", "generations", "jobs", "messages", "models", "responses", "runs", "search"),
    *("speech", "transcriptions", "translations", "batchEmbedContents", "embedContent"),
    *("generateContent", "streamGenerateContent", "predict", "rawPredict", "streamRawPredict"),
}


class UnrecordedTraffic:
    """Counts requests by their path, and says so on the console once for each path."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._labels: set[str] = set()

    def count(self, path: str, secret_keys: Sequence[str]) -> None:
        """Count one request. One that only counts tokens asks nothing of a model."""
        if _COUNTS_TOKENS.search(path):
            return
        label = _label(path, secret_keys)
        if label not in self._labels and len(self._labels) >= _MAX_LABELS:
            label = "other"
        if label not in self._labels:
            self._labels.add(label)
            note(f"gateway: POST {label} goes to the teacher, but is not recorded or priced.")
        self._metrics.unrecorded.labels(label).inc()


def _label(path: str, secret_keys: Sequence[str]) -> str:
    """Return `path` with a star for each part that may be an id, a model's name or a key."""
    parts: list[str] = []
    for segment in path.strip("/").split("/")[:_MAX_SEGMENTS]:
        name, _, action = segment.partition(":")
        names_resource = all(map(_VERSION.fullmatch, parts)) and _RESOURCE.fullmatch(name)
        is_word = name in _API_WORDS or _VERSION.fullmatch(name) or names_resource
        if not is_word or name in secret_keys:
            name = "*"
        if action in _API_WORDS:
            name += f":{action}"
        parts.append(name)
    return "/" + "/".join(parts)
