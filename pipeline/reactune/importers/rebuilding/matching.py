"""Picks which of several earlier replies a request continues.

The candidates are the replies to one earlier request. The right one is that which the new request
repeats, although a client may reformat a reply or leave it out.
"""

import json
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from reactune.core.trajectory import Step
from reactune.dialects.messages import ERROR, REJECTION
from reactune.dialects.transcript import split_transcripts
from reactune.importers.rebuilding.graph import (
    ComparableMessage,
    IdenticalExchanges,
    Link,
    Setup,
    extract_result,
)
from reactune.prompts.scratchpads import without_open_label
from reactune_serve.base.json_values import Json

MAX_CANDIDATES = 2000
_MAX_PREFIX_LENGTH = 256
"""How many characters a client may write before the reply that it repeats."""


class Insertion(NamedTuple):
    """An insertion is what a request added to an earlier one, with what follows it in both."""

    messages: list[Json]
    extends_message: bool
    """True if the first of `messages` is text that was appended to an earlier message."""
    closing_text: str
    closing_messages: list[Json]


class _Match(IntEnum):
    """How surely an inserted message repeats a reply. Higher is surer."""

    NONE = 0
    ERROR_ONLY = 1
    """The reply is not repeated, but the client seems to report an error in it."""
    SAME_MEANING = 2
    SAME_TEXT = 3
    SAME_CALL_IDS = 4


class _Score(NamedTuple):
    """How well a candidate fits. Scores are compared field by field, in this order."""

    match: _Match
    same_setup: bool
    reply_length: int
    has_free_member: bool
    """True if more clients got the reply than have continued it."""


def link_best_candidate(
    candidates: list[IdenticalExchanges], insertion: Insertion, setup: Setup
) -> Link | None:
    """Return a link to the candidate whose reply the insertion repeats, or None if none fits.

    `candidates` is in the order of time, and the latest wins a tie. `setup` is that of the new
    request.
    """
    scored = _score_candidates(candidates, insertion, setup)
    if not scored:
        return None
    best_score, parent = max(scored, key=lambda pair: pair[0])
    equally_good = (
        candidate
        for score, candidate in scored
        if score.match == best_score.match and score.same_setup == best_score.same_setup
    )
    is_unsure = best_score.match < _Match.SAME_TEXT
    return Link(
        parent,
        following=_list_following(parent, insertion, best_score.match),
        closing_text=insertion.closing_text,
        closing_messages=insertion.closing_messages,
        ambiguous=is_unsure and len(set(map(_serialise_reply, equally_good))) > 1,
    )


def _score_candidates(
    candidates: list[IdenticalExchanges], insertion: Insertion, setup: Setup
) -> list[tuple[_Score, IdenticalExchanges]]:
    """Return the candidates that match at all, the latest first."""
    inserted = ComparableMessage(insertion.messages[0])
    scored = []
    for candidate in islice(reversed(candidates), MAX_CANDIDATES):
        if _is_side_call(setup, candidate.setup, insertion):
            continue
        match = _compare(candidate, inserted, insertion.extends_message)
        if not match:
            continue
        score = _Score(
            match,
            same_setup=candidate.setup == setup,
            reply_length=len(candidate.reply["content"]),
            has_free_member=candidate.free_members > 0,
        )
        scored.append((score, candidate))
        is_exact = match == _Match.SAME_CALL_IDS or candidate.reply == inserted.message
        if is_exact and score.same_setup and score.has_free_member:
            break  # This is as sure as a match can be.
    return scored


def _is_side_call(setup: Setup, earlier: Setup, insertion: Insertion) -> bool:
    """Return whether a request shows an agent's conversation to another prompt, as for a title.

    A handoff changes the prompt too, but it has tools or follows the result of a call.
    """
    if setup.has_tools or not earlier.has_tools or setup.system_key == earlier.system_key:
        return False
    return bool(insertion.messages[-1]["role"] != "tool")


def _compare(
    candidate: IdenticalExchanges, inserted: ComparableMessage, extends_message: bool
) -> _Match:
    """Return how surely the inserted message repeats the candidate's reply."""
    reply, text = candidate.comparable_reply, inserted.message["content"]
    may_repeat_reply = extends_message or inserted.message["role"] == "assistant"
    if not may_repeat_reply:
        if candidate.step.malformed or ERROR.match(text) or REJECTION.match(text):
            return _Match.ERROR_ONLY
        return _Match.NONE
    calls = candidate.reply.get("tool_calls")
    if not (calls or inserted.message.get("tool_calls")):
        return _compare_texts(candidate, inserted)
    if (
        calls == inserted.message.get("tool_calls")
        or reply.calls_with_ids == inserted.calls_with_ids
    ):
        return _Match.SAME_CALL_IDS
    if reply.calls == inserted.calls:
        return _Match.SAME_MEANING
    if extends_message and ERROR.match(text):
        return _Match.ERROR_ONLY
    return _Match.NONE


def _compare_texts(candidate: IdenticalExchanges, inserted: ComparableMessage) -> _Match:
    reply_text = candidate.comparable_reply.compact_text
    if reply_text and reply_text in inserted.compact_text[: len(reply_text) + _MAX_PREFIX_LENGTH]:
        return _Match.SAME_TEXT
    if candidate.step.malformed:
        # A client may leave out a reply that it could not parse, and write only its complaint.
        if not reply_text or inserted.is_rejection:
            return _Match.SAME_MEANING
        return _Match.NONE
    same_answer = inserted.step.answer == candidate.step.answer
    if same_answer and _summarise_calls(inserted.step) == _summarise_calls(candidate.step):
        return _Match.SAME_MEANING
    return _Match.NONE


def _summarise_calls(step: Step) -> list[tuple[str, object]]:
    """Return each call's tool and arguments.

    The name of a sole argument is left out, since a client may give a bare input its name.
    """
    summaries: list[tuple[str, object]] = []
    for call in step.calls:
        if len(call.arguments) == 1:
            summaries.append((call.tool, list(call.arguments.values())))
        else:
            summaries.append((call.tool, call.arguments))
    return summaries


def _serialise_reply(group: IdenticalExchanges) -> str:
    return json.dumps([group.reply["content"], group.comparable_reply.calls])


def _list_following(parent: IdenticalExchanges, insertion: Insertion, match: _Match) -> list[Json]:
    """Return the inserted messages without the repeated reply."""
    if match == _Match.ERROR_ONLY:
        return insertion.messages
    first, *rest = insertion.messages
    result_is_in_first = insertion.extends_message or (not rest and first["role"] == "assistant")
    if result_is_in_first:
        return [*_split_off_result(parent.reply["content"], first["content"]), *rest]
    return rest


def _split_off_result(reply_text: str, scratchpad: str) -> list[Json]:
    """Return, as messages, what follows the reply in a text that has both it and its result."""
    reply_text = reply_text.strip()
    text = without_open_label(scratchpad)
    if reply_text in text:
        # A result may hold any label, so it is found by its position wherever that is possible.
        after_reply = text[text.index(reply_text) + len(reply_text) :]
        return [{"role": "user", "content": extract_result(after_reply)}]
    messages = list(split_transcripts([{"role": "assistant", "content": text}]))
    if len(messages) > 1:
        return messages[1:]
    return [{"role": "user", "content": extract_result(text)}]
