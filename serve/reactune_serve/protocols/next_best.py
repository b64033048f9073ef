"""A model's next-best replies: its own up to a close call, then the token that it nearly chose.

A small model that is decoded greedily often answers an error with the same call. This needs vLLM.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply

SCORED: Json = {"logprobs": True, "top_logprobs": 2}
"""What a request needs for its reply to have rivals."""


async def second_guess(
    request: Json,
    first: Reply,
    count: int,
    ask: Callable[[Json], Awaitable[Reply]],
    is_sound: Callable[[Reply], bool],
) -> Reply:
    """The first sound one of `count` next-best replies, else `first`.

    Its scores are those of what follows the close call, since that token is unlikely by design.
    """
    for opening in openings(first.logprobs, first.top_logprobs, count):
        rest = await ask(continuing(request, opening))
        content = opening + (rest.message.get("content") or "")
        if is_sound(other := replace(rest, message=rest.message | {"content": content})):
            return other
    return first


def openings(
    tokens: Sequence[tuple[str, float]],
    top_logprobs: Sequence[tuple[str, float] | None],
    count: int,
) -> list[str]:
    """The starts of `count` other replies, the likeliest first."""
    found, said = [], ""
    for (token, score), rival in zip(tokens, top_logprobs, strict=False):
        whole = rival and "\ufffd" not in said + rival[0]  # A token may be half of a character.
        if rival and whole and rival[0].strip() and "<|" not in rival[0]:
            found.append((score - rival[1], said + rival[0]))
        said += token
    return [opening for _, opening in sorted(found)[:count]]


def continuing(request: Json, opening: str) -> Json:
    """The request for what follows `opening`."""
    messages = [*request["messages"], {"role": "assistant", "content": opening}]
    plain = {key: value for key, value in request.items() if key != "top_logprobs"}
    return plain | {
        "messages": messages,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }
