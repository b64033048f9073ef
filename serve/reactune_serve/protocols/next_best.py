"""Gets a model's next-best replies, for when its first reply repeats a call that has failed.

A small model that is decoded greedily often answers an error with the same call. A next-best
reply copies the first one up to a token where the model nearly chose another, takes that other
token, and lets the model continue from there. This needs vLLM or llama.cpp.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply

LOGPROB_FIELDS: Json = {"logprobs": True, "top_logprobs": 2}
"""The fields that make a server report the second likeliest token at each position."""

_REPLACEMENT_CHARACTER = "\ufffd"


async def second_guess(
    request: Json,
    first: Reply,
    count: int,
    ask: Callable[[Json], Awaitable[Reply]],
    is_sound: Callable[[Reply], bool],
) -> Reply:
    """Try `count` next-best replies. Returns the first that `is_sound` accepts, or else `first`.

    The log-probabilities of a next-best reply cover only what follows the changed token, because
    that token is unlikely by design.
    """
    for opening in alternative_openings(first.logprobs, first.top_logprobs, count):
        continuation = await ask(continuation_request(request, opening))
        content = opening + (continuation.message.get("content") or "")
        candidate = replace(continuation, message=continuation.message | {"content": content})
        if is_sound(candidate):
            return candidate
    return first


def alternative_openings(
    tokens: Sequence[tuple[str, float]],
    top_logprobs: Sequence[tuple[str, float] | None],
    count: int,
) -> list[str]:
    """Return the starts of up to `count` other replies, with the likeliest first."""
    candidates: list[tuple[float, str]] = []
    prefix = ""
    for (token, logprob), alternative in zip(tokens, top_logprobs, strict=False):
        if alternative:
            other_token, other_logprob = alternative
            if _can_continue_from(prefix, other_token):
                candidates.append((logprob - other_logprob, prefix + other_token))
        prefix += token
    return [opening for _, opening in sorted(candidates)[:count]]


def continuation_request(request: Json, opening: str) -> Json:
    """Return a request that asks the model to continue a reply that starts with `opening`."""
    messages = [*request["messages"], {"role": "assistant", "content": opening}]
    fields = {key: value for key, value in request.items() if key != "top_logprobs"}
    return fields | {
        "messages": messages,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


def _can_continue_from(prefix: str, token: str) -> bool:
    if _REPLACEMENT_CHARACTER in prefix + token:  # A token may be half of a character.
        return False
    is_blank, is_control_token = not token.strip(), "<|" in token
    return not is_blank and not is_control_token
