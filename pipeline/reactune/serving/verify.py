"""Proves that a live server runs what was trained, against the probes in the model folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import httpx2

from reactune.config.schema import Config
from reactune.dialects.messages import detect_dialect
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.base.secrets import STUDENT_KEY_ENV, read_key, scrub
from reactune_serve.base.urls import is_loopback_url
from reactune_serve.engines.server import start_server
from reactune_serve.model.folder import ModelFolder, Probe

_IDENTITY = ("prompt_tokens", "weights")
_MAX_DISTANCE = 0.1
"""Nats a token from the tuned model. It leaves room for a server in half precision."""
_MAX_SHARE_OF_GAP = 0.25


@dataclass(frozen=True)
class Check:
    passed: bool
    detail: str


def verify(model: str | Path, config: Config | None = None, base_url: str | None = None) -> Json:
    """Check the server at `base_url`, or one started for the purpose, against a model folder."""
    folder, settings = ModelFolder.open(Path(model)), (config or Config()).serve
    if base_url:
        return run_checks(folder, base_url)
    log = folder.path.parent / "logs" / "verify.log"
    settings = settings.model_copy(update={"port": 0})
    with start_server(folder.tuned(settings.weights), settings, log) as server:
        return run_checks(folder, server.base_url)


def require_identity(folder: ModelFolder, base_url: str) -> Json:
    """Fail if the server is another model. A model that is merely weak gets a warning."""
    result = run_checks(folder, base_url)
    for name, check in result["checks"].items():
        if not check["passed"] and name in _IDENTITY:
            raise ReactuneError(f"{base_url} does not run {folder.path}. {check['detail']}")
        if not check["passed"]:
            note(f"verify: warning: {check['detail']}")
    note(f"verify: the server runs {result['model']} as it was trained.")
    return result


def run_checks(folder: ModelFolder, base_url: str) -> Json:
    probes, name, key = folder.probes(), folder.tuned().name, read_key(STUDENT_KEY_ENV)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx2.Client(
            base_url=base_url, headers=headers, timeout=600, trust_env=not is_loopback_url(base_url)
        ) as http:
            replies = [_post(http, "/chat/completions", _chat(name, p)) for p in probes]
            scored = [_post(http, "/completions", _scoring(name, p)) for p in probes]
        checks = {
            "prompt_tokens": _prompts(probes, replies),
            "weights": _weights(probes, scored),
            "stops": _stops(replies),
        } | _calls(probes, replies)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InputError(f"Cannot reach {base_url} ({error}). Check that it is running.") from None
    except _RefusedError as error:
        checks = {"weights": Check(False, str(error))}
    except (LookupError, TypeError, ValueError):
        detail = "It gives no token ids or log-probabilities. Give the URL of vLLM itself."
        checks = {"weights": Check(False, detail)}
    return {
        "passed": all(check.passed for check in checks.values()),
        "model": name,
        "checks": {label: asdict(check) for label, check in checks.items()},
    }


class _RefusedError(Exception):
    pass


def _post(http: httpx2.Client, path: str, body: Json) -> Any:
    response = http.post(path, json=body)
    if not response.is_success:
        said = scrub(" ".join(response.text.split()))[:300]
        raise _RefusedError(
            f"It answered HTTP {response.status_code} for {body['model']} ({said}). "
            "Start it with: reactune serve"
        )
    return response.json()


def _chat(name: str, probe: Probe) -> Json:
    limit = 2 * len(probe.reply_tokens) + 32
    body = {"model": name, "messages": probe.messages, "temperature": 0, "max_tokens": limit}
    return body | {"return_token_ids": True} | ({"tools": probe.tools} if probe.tools else {})


def _scoring(name: str, probe: Probe) -> Json:
    tokens = probe.prompt_tokens + probe.reply_tokens
    return {"model": name, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0}


def _prompts(probes: Sequence[Probe], replies: Sequence[Json]) -> Check:
    for probe, reply in zip(probes, replies, strict=True):
        ours, theirs = probe.prompt_tokens, list(reply["prompt_token_ids"])
        if ours != theirs:
            pairs = enumerate(zip(ours, theirs, strict=False))
            at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
            return Check(
                False,
                f"Its prompt differs from training's at token {at + 1}. "
                "Give it the model folder's chat_template.jinja and tokenizer.",
            )
    return Check(True, "The prompts are those of training, token for token.")


def _weights(probes: Sequence[Probe], scored: Sequence[Json]) -> Check:
    served, tuned, base = list[float](), list[float](), list[float]()
    for probe, reply in zip(probes, scored, strict=True):
        count = len(probe.tuned)
        tokens = (probe.prompt_tokens + probe.reply_tokens)[-count:]
        listed = reply["choices"][0]["prompt_logprobs"][-count:]
        served += [entry[str(t)]["logprob"] for t, entry in zip(tokens, listed, strict=True)]
        tuned += probe.tuned
        base += probe.base

    def distance(a: list[float], b: list[float]) -> float:
        return fmean(abs(x - y) for x, y in zip(a, b, strict=True))

    off, off_base = distance(served, tuned), distance(served, base)
    figures = f"log-probabilities are {off:.4f} from the tuned model, {off_base:.4f} from the base"
    if off < min(_MAX_DISTANCE, _MAX_SHARE_OF_GAP * distance(tuned, base)):
        return Check(True, f"Its {figures}.")
    what = "the base model" if off_base <= min(off, _MAX_DISTANCE) else "other weights"
    return Check(False, f"It runs {what}: its {figures}. Start it with: reactune serve")


def _stops(replies: Sequence[Json]) -> Check:
    if any(reply["choices"][0]["finish_reason"] == "length" for reply in replies):
        return Check(False, "The model did not stop at the end of its turn. Train it for longer.")
    return Check(True, "The model stops at the end of its turn.")


def _calls(probes: Sequence[Probe], replies: Sequence[Json]) -> dict[str, Check]:
    """No check where no probe holds a call, as with a model that was trained on plain chat."""
    for probe, reply in zip(probes, replies, strict=True):
        dialect, message = detect_dialect([probe.reply]), reply["choices"][0]["message"]
        if not dialect.parse(probe.reply, None).calls:
            continue
        if not dialect.parse(message, None).calls:
            check = Check(False, "The model wrote no call that parses. Train it for longer.")
        elif probe.tools and dialect.native and not message.get("tool_calls"):
            check = Check(False, "A call came back as text. Check vLLM's --tool-call-parser.")
        else:
            check = Check(True, f"A call parses in the {dialect.name} dialect.")
        return {"tool_call": check}
    return {}
