"""Gets a model's next-best replies, for when its first reply repeats a call that has failed.

A small model that is decoded greedily often answers an error with the same call. A next-best
reply copies the first one up to a token where the model nearly chose another, takes that other
token, and lets the model continue from there.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.interface import Reply, ScoredToken

LOGPROB_FIELDS: Json = {"logprobs": True, "top_logprobs": 2}
"""The fields that make a server report the second likeliest token at each position."""

_REPLACEMENT_CHARACTER = "\ufffd"


class Alternative(NamedTuple):
    """A token that the model could have written in the place of the one that it chose."""

    cost: float
    """How much lower its log-probability is."""
    prefix: str
    """The text of the reply before that place."""
    token: str

    @property
    def opening(self) -> str:
        """The start of the other reply."""
        return self.prefix + self.token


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
    for alternative in list_alternatives(first.logprobs, first.top_logprobs)[:count]:
        candidate = await continue_reply(request, alternative.opening, ask)
        if is_sound(candidate):
            return candidate
    return first


def list_alternatives(
    tokens: Sequence[ScoredToken], top_logprobs: Sequence[Sequence[ScoredToken]]
) -> list[Alternative]:
    """Return the places at which a reply could go another way, with the likeliest first."""
    alternatives = []
    prefix = ""
    for (token, logprob), others in zip(tokens, top_logprobs, strict=False):
        for other_token, other_logprob in others:
            if _can_continue_from(prefix, other_token):
                alternatives.append(Alternative(logprob - other_logprob, prefix, other_token))
        prefix += token
    return sorted(alternatives)


async def continue_reply(
    request: Json, opening: str, ask: Callable[[Json], Awaitable[Reply]]
) -> Reply:
    """Return the whole of the reply that the model writes if it has to start with `opening`."""
    rest = await ask(continuation_request(request, opening))
    content = opening + (rest.message.get("content") or "")
    return replace(rest, message=rest.message | {"content": content})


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
