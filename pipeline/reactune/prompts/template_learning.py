"""Learns the templates of one call type from the texts of its samples."""

import re
from collections.abc import Iterator, Sequence

from reactune.prompts.alignment import fixed_pieces, slot_values
from reactune.prompts.naming import make_unique, name_slot
from reactune.prompts.slots import describe_slot
from reactune.prompts.templates import Template, placeholder
from reactune.prompts.units import DATE
from reactune_serve.model.manifest import Slot

_PRESENT = (
    r"\b(?:today(?:['’]s date)?|(?:current|local)[ _]?(?:date|time|day)(?: and time|/?time)?"
    r"|it is now|the (?:date|time)(?: today| now)?|heute ist|hoy es|aujourd['’]hui|сегодня)"
    r"|(?:^\W{0,3}|[\"<])(?:date|now)|วันนี้(?:คือ)?"
    r"|(?:今天|今日|本日|当前|现在|現在|오늘)(?:[的の]?(?:日期|时间|日時|日付)|[は는은])?"
)
_TODAY = re.compile(
    rf"(?:{_PRESENT})(?: is|是|为)?[\s:：=,，\"'>*]{{0,4}}(?P<date>{DATE.pattern})",
    re.IGNORECASE | re.MULTILINE,
)


class TemplateLearner:
    """Learns each text of a call type in turn, and gathers their slots in `slots`."""

    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        self._name_by_values: dict[tuple[str, ...], str] = {}
        self._fixed_text = ""

    def learn(self, texts: Sequence[str], *, open_end: bool = False) -> str:
        """Return the stored template of `texts`, which hold one text for each sample.

        With `open_end`, the user's words follow the text, and they take the place of a last slot.
        """
        pieces = fixed_pieces(texts)
        self._fixed_text += "".join(pieces)
        parts = list(self._mark_today(pieces[0]))
        for values, piece in zip(slot_values(pieces, texts), pieces[1:], strict=True):
            if len(set(values)) == 1:
                parts[-1] += values[0]
            else:
                parts += [self._add_slot(values, parts[-1], piece), ""]
            parts[-1:] = self._mark_today(parts[-1] + piece)
        if open_end and len(parts) > 1 and not parts[-1]:
            del parts[-2:]
        return str(Template(tuple(parts[::2]), tuple(parts[1::2])))

    def _mark_today(self, piece: str) -> Iterator[str]:
        """Yield a piece as fixed texts and slot names in turn, with a slot for each present date.

        A recording of one day does not show that the date changes, but the words before it do.
        """
        start = 0
        for match in _TODAY.finditer(piece):
            if DATE.fullmatch(match["date"]):
                yield piece[start : match.start("date")]
                yield self._register("date", Slot(kind="date"))
                start = match.end("date")
        yield piece[start:]

    def _add_slot(self, values: tuple[str, ...], before: str, after: str) -> str:
        """Return the name of the slot with these values. A repeated value keeps its first name."""
        if values not in self._name_by_values:
            slot = describe_slot(values, before)
            name = "date" if slot.kind == "date" else name_slot(before, after)
            self._name_by_values[values] = self._register(name or slot.kind, slot)
        return self._name_by_values[values]

    def _register(self, name: str, slot: Slot) -> str:
        name = make_unique(
            name, lambda name: name in self.slots or placeholder(name) in self._fixed_text
        )
        self.slots[name] = slot
        return name
