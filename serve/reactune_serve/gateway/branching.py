"""A model's next-best replies: its own up to a close call, then the token that it nearly chose.

A small model that is decoded greedily often answers an error with the same call. This needs vLLM.
"""

from collections.abc import Sequence

from reactune_serve.chat import Json

SCORED: Json = {"logprobs": True, "top_logprobs": 2}
"""What a request needs for its reply to have rivals."""


def openings(
    tokens: Sequence[tuple[str, float]], rivals: Sequence[tuple[str, float] | None], count: int
) -> list[str]:
    """The starts of `count` other replies, the likeliest first."""
    found, said = [], ""
    for (token, score), rival in zip(tokens, rivals, strict=False):
        whole = rival and "\ufffd" not in said + rival[0]  # A token may be half of a character.
        if rival and whole and rival[0].strip() and "<|" not in rival[0]:
            found.append((score - rival[1], said + rival[0]))
        said += token
    return [opening for _, opening in sorted(found)[:count]]


def continuing(request: Json, opening: str) -> Json:
    """The request for what follows `opening`."""
    messages = [*request["messages"], {"role": "assistant", "content": opening}]
    plain = {key: value for key, value in request.items() if key not in SCORED}
    return plain | {
        "messages": messages,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


def joined(opening: str, rest: Json) -> Json:
    return rest | {"content": opening + (rest.get("content") or "")}
