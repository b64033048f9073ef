"""Finds the calls of an agent that writes them as text, in none of the dialects.

Such an agent gets its results as a user's messages. An answer may also end in a block of code, so
the markup alone proves nothing. The rule is that **a reply which a result follows is a call**.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise

from reactune.config.data import TextCalls
from reactune.core.json_values import as_text
from reactune.dialects.labels import unfence
from reactune.dialects.messages import BadRecordError, is_verdict, strip_observation_label
from reactune.importers.senders import Sender, find_sender, starts_as_result
from reactune.importers.shapes import decode_if_json
from reactune.importers.written_calls import (
    WrittenCalls,
    read_calls_before_prose,
    read_written_answer,
    read_written_calls,
    whole_text_as_call,
)
from reactune_serve.base.json_values import Json

OPTIONS = "set logs.text_calls=always if a program answered such replies, or never if a person did"

_INLINE_RESULT = re.compile(
    r"<(?P<tag>information|observation|exec|tool_response|(?:[a-z]{1,32}_)?(?:result|output)s?)>"
    r"|```output\n"
)
_SPECIAL_TOKEN = re.compile(r"<\|(?:(?:start|begin)|(?P<end>end))_?(?:of)?_?(?P<name>\w{1,32})\|>")
_DIALECT_CALL = re.compile(
    r"Action[ _]?Input|action_input|tool_names|<tool_call>|<function=|<invoke name="
    r"|^\W{0,4}Action ?\d*\W{0,2}[:：]\W{0,4}[\w .-]{1,128}[\[【]",
    re.MULTILINE,
)
_ASKS_TO_ACT = re.compile(
    r"\b(?:(?:one|an?|next|valid|available) (?:\w+ )?(?:command|action)s?|will be (?:executed|run)"
    r"|sandbox|observation)\b|(?:一条|一个|下一步)(?:命令|动作|操作)|会被执行",
    re.IGNORECASE,
)
"""A prompt that tells the model that its replies are carried out."""
_SHORT_RESULT_LABEL = re.compile(r"\s*(?:<(?:result|output)>|(?:result|output):)", re.IGNORECASE)
_BARE_COMMAND = re.compile(r"[a-z][^\n.!?]{0,80}")
_MIN_REPEATS = 2
_COMMON_SHARE = 0.8


def read_text_calls(messages: list[Json], mode: TextCalls, declared: Collection[str]) -> list[Json]:
    """Return the messages with native calls and tool messages in place of such calls and results.

    `declared` has the names of the tools that the log lists. A conversation that may be either an
    agent's or a person's raises `BadRecordError`.
    """
    replies = [message for message in messages if message["role"] == "assistant"]
    if mode != "never" and any(reply.get("tool_calls") for reply in replies):
        return list(_read_calls_among_native_ones(messages))
    if mode == "never" or any(_DIALECT_CALL.search(reply["content"]) for reply in replies):
        return messages
    split = [part for message in messages for part in _split_inline_results(message)]
    evidence = _Evidence(split, declared)
    if mode == "always":
        calls = {index: whole_text_as_call(split[index]["content"]) for index in evidence.senders}
        calls |= {at: item for at, item in evidence.written.items() if at in evidence.senders}
        calls |= evidence.choose_calls({item.markup for item in evidence.written.values()})
    else:
        calls = evidence.choose_calls(evidence.find_markups())
    return list(_rewrite(split, calls)) if calls else messages


def _read_calls_among_native_ones(messages: list[Json]) -> Iterator[Json]:
    """Read a call in text only where a user's message plainly holds its result."""
    for message, after in pairwise([*messages, None]):
        assert message
        is_text = message["role"] == "assistant" and not message.get("tool_calls")
        if is_text and after and after["role"] == "user" and starts_as_result(after["content"]):
            written = read_written_calls(message["content"])
            if written and not _DIALECT_CALL.search(message["content"]):
                message = message | {"content": written.thought, "tool_calls": written.calls}
        yield message


def _split_inline_results(message: Json) -> Iterator[Json]:
    """Split a reply that holds its own results, each right after a call."""
    if message["role"] != "assistant":
        yield message
        return
    text = _SPECIAL_TOKEN.sub(_as_tag, message["content"])
    start = 0
    while opening := _INLINE_RESULT.search(text, start):
        closing = f"</{opening['tag']}>" if opening["tag"] else "```"
        end = text.find(closing, opening.end())
        if end < 0 or not read_written_calls(text[start : opening.start()]):
            break
        yield message | {"content": text[start : opening.start()]}
        yield {"role": "tool", "content": unfence(text[opening.end() : end].strip())}
        start = end + len(closing)
    if not start:
        yield message
    elif text[start:].strip():
        yield message | {"content": text[start:]}


def _as_tag(token: re.Match[str]) -> str:
    return f"</{token['name']}>" if token["end"] else f"<{token['name']}>"


class _Evidence:
    """What one conversation shows about which of its replies are calls."""

    def __init__(self, messages: list[Json], declared: Collection[str]) -> None:
        self._messages = messages
        self._declared = set(declared)
        self._system = "\n".join(item["content"] for item in messages if item["role"] == "system")
        question = next((item["content"] for item in messages if item["role"] == "user"), "")
        self._asks_to_act = bool(_ASKS_TO_ACT.search(f"{self._system}\n{question}"))
        self.senders: dict[int, Sender] = {}
        """Who wrote the message after each reply, by the reply's index. A last reply has none."""
        for index, (reply, after) in enumerate(pairwise(messages)):
            if reply["role"] == "assistant" and after["role"] == "user":
                self.senders[index] = find_sender(after["content"], reply["content"], question)
            elif reply["role"] == "assistant" and _is_result(after):
                self.senders[index] = "program"
        self.written = {
            index: found
            for index, message in enumerate(messages)
            if message["role"] == "assistant" and (found := self._read(index))
        }

    def choose_calls(self, markups: Collection[str]) -> dict[int, WrittenCalls]:
        """Return the replies that are calls, given the kinds of markup that the agent uses."""
        marked = {index: item for index, item in self.written.items() if item.markup in markups}
        used = {tool for at, item in marked.items() if at in self.senders for tool in item.tools}
        # An answer may show some code. A last call has a language that has run before.
        return {
            index: item
            for index, item in marked.items()
            if item.markup != "fence"
            or (self.senders[index] != "person" if index in self.senders else item.tools <= used)
        }

    def find_markups(self) -> set[str]:
        """Return the kinds of markup that are calls, or raise `BadRecordError` if that is open."""
        markups: set[str] = {item.markup for at, item in self.written.items() if self._is_call(at)}
        if markups:
            return markups
        unsure = [index for index in self.written if self.senders.get(index) == "unknown"]
        if _share_a_line([self._messages[index + 1]["content"] for index in unsure]):
            return {self.written[index].markup for index in unsure}
        if unsure and len(unsure) >= _COMMON_SHARE * len(self.senders):
            raise BadRecordError(f"its replies end in what may be a command; {OPTIONS}")
        if self._has_bare_commands():
            raise BadRecordError(f"its replies may be commands; {OPTIONS}")
        return set()

    def _read(self, index: int) -> WrittenCalls | None:
        text = self._messages[index]["content"]
        has_result = self.senders.get(index) in ("program", "likely_program")
        return read_written_calls(text) or (read_calls_before_prose(text) if has_result else None)

    def _is_call(self, index: int) -> bool:
        written, sender = self.written[index], self.senders.get(index)
        if written.tools <= self._declared or written.markup == "action_tag":
            return True
        if sender in ("program", "likely_program"):
            return True
        if sender is None:
            is_listed = all(tool in self._system for tool in written.tools)
            return written.markup in ("json", "syntax") and is_listed
        if sender == "person":
            return False
        # An answer may have one line such as "Action: call the customer".
        has_several = sum(item.markup == "label" for item in self.written.values()) > 1
        is_plain = written.markup in ("json", "object") or (
            written.markup == "label" and has_several
        )
        has_names = written.markup == "syntax" and "=" in self._messages[index]["content"]
        return is_plain or has_names or self._asks_to_act or self._has_marked_answer()

    def _has_marked_answer(self) -> bool:
        last = self._messages[-1]
        text: str = last["content"]
        return last["role"] == "assistant" and read_written_answer(text) != text

    def _has_bare_commands(self) -> bool:
        """Return whether replies with no known markup are answered as if they had been run."""
        for index, sender in self.senders.items():
            is_labelled = _SHORT_RESULT_LABEL.match(self._messages[index + 1]["content"])
            if sender == "likely_program" and is_labelled:
                return True
        replies = [self._messages[index]["content"] for index in self.senders]
        if (
            not self._asks_to_act
            or len(replies) < _MIN_REPEATS
            or "person" in self.senders.values()
        ):
            return False
        return all(_BARE_COMMAND.fullmatch(reply.strip()) for reply in replies)


def _is_result(message: Json) -> bool:
    is_labelled = message["role"] == "system" and starts_as_result(message["content"])
    return message["role"] == "tool" or is_labelled


def _share_a_line(texts: list[str]) -> bool:
    """Return whether most texts start or end with the same line, as a program's do."""
    lines = [text.strip().splitlines() or [""] for text in texts]
    counts = Counter(edge for text in lines if len(text) > 1 for edge in {text[0], text[-1]})
    return max(counts.values(), default=0) >= max(_MIN_REPEATS, len(texts) / 2)


def _rewrite(messages: list[Json], calls: dict[int, WrittenCalls]) -> Iterator[Json]:
    for index, message in enumerate(messages):
        text = message["content"]
        if written := calls.get(index):
            yield message | {"content": written.thought, "tool_calls": written.calls}
        elif message["role"] == "assistant":
            yield message | {"content": read_written_answer(text)}
        elif index - 1 in calls and not is_verdict(text):
            yield from split_results(text, len(calls[index - 1].calls))
        else:
            yield message


def split_results(text: str, count: int) -> list[Json]:
    """Return a tool message for each of so many calls, if the text has as many items or lines.

    Otherwise there is one message, and curation drops the run for its missing results.
    """
    items = decode_if_json(text)
    if not isinstance(items, list):
        items = strip_observation_label(text).strip().split("\n")
    results = list(map(as_text, items)) if 1 < count == len(items) else [text]
    return [{"role": "tool", "content": result} for result in results]
