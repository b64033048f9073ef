"""Proves that a live server runs what was trained, by replaying the probes in the model folder.

A probe is one training step, stored with its tokens and their log-probabilities.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import httpx2

from reactune.config.schema import Config
from reactune.dialects.messages import detect_dialect
from reactune.dialects.terse import TERSE
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import STUDENT_KEY_ENV, read_key, scrub
from reactune_serve.base.urls import is_loopback_url
from reactune_serve.engines.server import start_server
from reactune_serve.model.folder import ModelFolder, Probe

_IDENTITY_CHECKS = ("prompt_tokens", "weights")
"""If one of these fails, the server runs another model. The others only show a weak model."""
_MAX_DISTANCE = 0.25
"""The limit on the distance from the tuned model, in nats a token. It allows for 8-bit weights."""
_MAX_SHARE_ERROR = 0.25
"""How far the share of training's effect that the server shows may be from one."""
_SPARE_REPLY_TOKENS = 32
_TIMEOUT_S = 600
_MAX_QUOTED_CHARS = 300


@dataclass(frozen=True)
class Check:
    """Holds the result of one check, with a sentence that explains it to the user."""

    passed: bool
    detail: str


class _RefusedError(Exception):
    """The server answered with an HTTP error."""


def verify(model: str | Path, config: Config | None = None, base_url: str | None = None) -> Json:
    """Check the server at `base_url` against a model folder, and return `passed` and `checks`.

    Without `base_url`, a server is started for the checks and stopped afterwards.
    """
    folder = ModelFolder.open(Path(model))
    settings = (config or Config()).serve
    if base_url:
        return run_checks(folder, base_url)
    log = folder.path.parent / "logs" / "verify.log"
    settings = settings.model_copy(update={"port": 0})
    with start_server(folder.tuned(settings.weights), settings, log) as server:
        return run_checks(folder, server.base_url)


def require_identity(folder: ModelFolder, base_url: str) -> Json:
    """Run the checks, and fail if the server runs another model. A weak model gets a warning."""
    result = run_checks(folder, base_url)
    for name, check in result["checks"].items():
        if check["passed"]:
            continue
        if name in _IDENTITY_CHECKS:
            raise ReactuneError(f"{base_url} does not run {folder.path}. {check['detail']}")
        note(f"verify: warning: {check['detail']}")
    note(f"verify: the server runs {result['model']} as it was trained.")
    return result


def run_checks(folder: ModelFolder, base_url: str) -> Json:
    """Send the folder's probes to a server, and return `passed`, `model` and `checks`.

    Raises `InputError` if the server cannot be reached. A wrong answer is a failed check.
    """
    probes = folder.probes()
    model_name = folder.tuned().name
    headers = {}
    if key := read_key(STUDENT_KEY_ENV):
        headers["Authorization"] = f"Bearer {key}"
    try:
        with httpx2.Client(
            base_url=base_url,
            headers=headers,
            timeout=_TIMEOUT_S,
            trust_env=not is_loopback_url(base_url),
        ) as http:
            replies = [_request_reply(http, model_name, probe) for probe in probes]
            scores = [_request_scores(http, model_name, probe) for probe in probes]
        checks = {
            "prompt_tokens": _check_prompt_tokens(probes, replies),
            "weights": _check_weights(probes, scores),
            "stops": _check_stops(replies),
        }
        if tool_call_check := _check_tool_call(probes, replies):
            checks["tool_call"] = tool_call_check
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InputError(f"Cannot reach {base_url} ({error}). Check that it is running.") from None
    except _RefusedError as error:
        checks = {"weights": Check(False, str(error))}
    except (LookupError, TypeError, ValueError):
        detail = "It gives no token ids or log-probabilities. Start it with: reactune serve"
        checks = {"weights": Check(False, detail)}
    return {
        "passed": all(check.passed for check in checks.values()),
        "model": model_name,
        "checks": {name: asdict(check) for name, check in checks.items()},
    }


def _request_reply(http: httpx2.Client, model_name: str, probe: Probe) -> Any:
    """Ask for the model's greedy reply to the probe, and for the tokens of the prompt."""
    body = {
        "model": model_name,
        "messages": probe.messages,
        "temperature": 0,
        "max_tokens": 2 * len(probe.reply_tokens) + _SPARE_REPLY_TOKENS,
        "return_token_ids": True,
    }
    if probe.tools:
        body["tools"] = probe.tools
    return _post(http, "/chat/completions", body)


def _request_scores(http: httpx2.Client, model_name: str, probe: Probe) -> Any:
    """Ask for the log-probability of each token of the probe's prompt and reply."""
    tokens = probe.prompt_tokens + probe.reply_tokens
    body = {"model": model_name, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0}
    body["scored_tokens"] = len(probe.tuned)  # llama.cpp would take long to score them all.
    return _post(http, "/completions", body)


def _post(http: httpx2.Client, path: str, body: Json) -> Any:
    response = http.post(path, json=body)
    if not response.is_success:
        one_line = " ".join(response.text.split())
        excerpt = scrub(one_line)[:_MAX_QUOTED_CHARS]
        raise _RefusedError(
            f"It answered HTTP {response.status_code} for {body['model']} ({excerpt}). "
            "Start it with: reactune serve"
        )
    return response.json()


def _check_prompt_tokens(probes: Sequence[Probe], replies: Sequence[Json]) -> Check:
    for probe, reply in zip(probes, replies, strict=True):
        served_tokens = list(reply["prompt_token_ids"])
        if served_tokens != probe.prompt_tokens:
            index = _first_difference(probe.prompt_tokens, served_tokens)
            return Check(
                False,
                f"Its prompt differs from training's at token {index + 1}. "
                "Give it the model folder's chat_template.jinja and tokenizer.",
            )
    return Check(True, "The prompts are those of training, token for token.")


def _first_difference(first: Sequence[int], second: Sequence[int]) -> int:
    shorter_length = min(len(first), len(second))
    for index in range(shorter_length):
        if first[index] != second[index]:
            return index
    return shorter_length


def _check_weights(probes: Sequence[Probe], scores: Sequence[Json]) -> Check:
    """Compare the server's log-probabilities with those of the tuned and of the base model."""
    served: list[float] = []
    tuned: list[float] = []
    base: list[float] = []
    for probe, response in zip(probes, scores, strict=True):
        served += _served_logprobs(probe, response)
        tuned += probe.tuned
        base += probe.base
    from_tuned = _mean_distance(served, tuned)
    from_base = _mean_distance(served, base)
    figures = (
        f"log-probabilities are {from_tuned:.4f} from the tuned model, "
        f"{from_base:.4f} from the base"
    )
    share = _share_of_effect(served, tuned, base)
    if from_tuned < _MAX_DISTANCE and abs(share - 1) < _MAX_SHARE_ERROR:
        return Check(True, f"Its {figures}.")
    served_model = "other weights"
    if from_base <= min(from_tuned, _MAX_DISTANCE):
        served_model = "the base model"
    return Check(False, f"It runs {served_model}: its {figures}. Start it with: reactune serve")


def _served_logprobs(probe: Probe, response: Json) -> list[float]:
    """Return the server's log-probabilities for the last tokens, which the probe has scores for."""
    count = len(probe.tuned)
    tokens = (probe.prompt_tokens + probe.reply_tokens)[-count:]
    entries = response["choices"][0]["prompt_logprobs"][-count:]
    return [entry[str(token)]["logprob"] for token, entry in zip(tokens, entries, strict=True)]


def _mean_distance(first: Sequence[float], second: Sequence[float]) -> float:
    return fmean(abs(x - y) for x, y in zip(first, second, strict=True))


def _share_of_effect(served: list[float], tuned: list[float], base: list[float]) -> float:
    """Return how much of the change from base to tuned is served: 0 for none, and 1 for all.

    Rounding errors have no direction, so they cancel out even if training changed little.
    """
    changes = [(x - origin, y - origin) for x, y, origin in zip(served, tuned, base, strict=True)]
    size = sum(trained * trained for _, trained in changes)
    if not size:
        return 0
    return sum(seen * trained for seen, trained in changes) / size


def _check_stops(replies: Sequence[Json]) -> Check:
    if any(reply["choices"][0]["finish_reason"] == "length" for reply in replies):
        return Check(False, "The model did not stop at the end of its turn. Train it for longer.")
    return Check(True, "The model stops at the end of its turn.")


def _check_tool_call(probes: Sequence[Probe], replies: Sequence[Json]) -> Check | None:
    """Check the reply to the first probe that holds a call.

    Returns None if no probe holds one, as with a model that was trained on plain chat.
    """
    for probe, reply in zip(probes, replies, strict=True):
        dialect = detect_dialect([probe.reply])
        if dialect.native and TERSE.parse(probe.reply, None).calls:
            dialect = TERSE
        message = reply["choices"][0]["message"]
        if not dialect.parse(probe.reply, None).calls:
            continue
        if not dialect.parse(message, None).calls:
            return Check(False, "The model wrote no call that parses. Train it for longer.")
        if probe.tools and dialect.native and not message.get("tool_calls"):
            return Check(False, "A call came back as text. Check vLLM's --tool-call-parser.")
        return Check(True, f"A call parses in the {dialect.name} dialect.")
    return None
