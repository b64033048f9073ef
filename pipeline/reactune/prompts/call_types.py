"""Finds which of an application's call types a request is."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from reactune.config.data import RedactSettings
from reactune.prompts.matching import OTHER_TEXT, Match, Matcher, Mismatch, reply_format_of
from reactune.prompts.naming import name_call_types
from reactune.prompts.prompt import Prompt
from reactune.redaction import Redactor
from reactune_serve.base.json_values import Json, map_strings
from reactune_serve.model.manifest import StoredPrompt

_MAX_VALUES_REPLACED = 32
_FIXED_FIELDS = {"messages", "head", "turn", "tail", "closing", "tools", "slots", "reminders"}
_FIXED_FIELDS |= {"reply_format"}


class CallTypes:
    """The call types of one application.

    They are learnt from redacted runs, so their fixed text may hold a stand-in where a live request
    has a real value, such as a support address. The first request with the real value shows which
    value that is. It is then kept in memory only.
    """

    def __init__(self, stored: Iterable[StoredPrompt]) -> None:
        self.prompts = [Prompt.model_validate(prompt.model_dump()) for prompt in stored]
        name_call_types(self.prompts)
        # The longest is tried first, because one call type may be the start of another.
        longest_first = sorted(self.prompts, key=lambda prompt: -len(prompt.fixed_text()))
        self._matchers = [Matcher(prompt) for prompt in longest_first]
        self._redactor = Redactor.from_settings(RedactSettings())
        self._maybe_stand_ins = set(
            self._redactor.find_shared_stand_ins([_fixed_parts(prompt) for prompt in self.prompts])
        )
        self._unmatched = {prompt.name for prompt in self.prompts}
        self._stand_ins: dict[str, str] = {}
        self._restored: list[Matcher] = []

    def match(self, chat: Json) -> Match | Mismatch:
        """Return the call type of a request in plain chat, or why it has none."""
        result = self._match_known(chat)
        if not result and self._maybe_stand_ins and self._find_real_values(chat):
            return self._match_known(chat)
        return result

    def _match_known(self, chat: Json) -> Match | Mismatch:
        closest = OTHER_TEXT
        for matcher in self._restored or self._matchers:
            if closest.part == "turn" and not matcher.prompt.turn:
                continue  # It would take the edited template for the user's own words.
            result = matcher.match(chat)
            if isinstance(result, Match):
                self._note_first_match(result.prompt)
                return replace(result, stand_ins=self._stand_ins)
            if closest.prompt is None or result.part in ("turn", "reply_format"):
                closest = result
        return closest

    def _note_first_match(self, prompt: Prompt) -> None:
        """A value in fixed text that a request has too is real, so stop looking for another."""
        if prompt.name in self._unmatched:
            self._unmatched.remove(prompt.name)
            self._maybe_stand_ins -= self._redactor.find_shared_stand_ins(prompt.texts()).keys()

    def _find_real_values(self, chat: Json) -> bool:
        """Look for the values that the stand-ins replaced, and return whether any was found."""
        messages = [message for message in chat["messages"] if message["role"] != "tool"]
        parts = [messages, chat["tools"], reply_format_of(chat)]
        found = self._redactor.find_shared_stand_ins(parts)
        self._maybe_stand_ins -= found.keys()  # These were never redacted.
        # A key is replaced on import, and its stand-in is replaced again by curation.
        first_found = dict(islice(found.items(), _MAX_VALUES_REPLACED))
        again = self._redactor.find_shared_stand_ins(to_stand_ins(parts, first_found))
        new = {
            real: candidate
            for real, fake in found.items()
            for candidate in (fake, again.get(fake))
            if candidate and candidate in self._maybe_stand_ins
        }
        if not new:
            return False
        self._maybe_stand_ins -= set(new.values())
        self._stand_ins = self._stand_ins | new
        self._restored = [Matcher(self._restore(matcher.prompt)) for matcher in self._matchers]
        return True

    def _restore(self, prompt: Prompt) -> Prompt:
        fixed_parts = to_real_values(_fixed_parts(prompt), self._stand_ins)
        return Prompt.model_validate(prompt.model_dump() | fixed_parts)


def to_stand_ins(value: Any, stand_ins: dict[str, str]) -> Any:
    """Return a JSON value with each real value replaced by the stand-in that a student knows."""
    if not stand_ins:
        return value
    pattern = re.compile("|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True))))
    return map_strings(value, partial(pattern.sub, lambda match: stand_ins[match[0]]))


def to_real_values(value: Any, stand_ins: dict[str, str]) -> Any:
    """Return a JSON value with each stand-in replaced by its real value."""
    return to_stand_ins(value, {fake: real for real, fake in stand_ins.items()})


def _fixed_parts(prompt: Prompt) -> Json:
    return prompt.model_dump(include=_FIXED_FIELDS)
