"""Translates vLLM's `structured_outputs` into GBNF. It covers the formats that Reactune sends."""

from collections.abc import Callable

from reactune_serve.base.json_values import Json
from reactune_serve.engines.llamacpp.gbnf_json import JsonTranslator
from reactune_serve.engines.llamacpp.gbnf_text import (
    Rules,
    from_regex,
    literal,
    one_of,
    text_before,
)


def to_gbnf(reply_format: Json) -> str:
    """Return the grammar for the `format` of a structural tag.

    A malformed format raises `LookupError`, `TypeError`, `ValueError` or `AttributeError`.
    """
    translator = _Translator()
    translator.rules.define("root", translator.translate(reply_format))
    return str(translator.rules)


class _Translator:
    """Turns each format into an expression, and collects the rules that those refer to."""

    def __init__(self) -> None:
        self.rules = Rules()

    def translate(self, part: Json) -> str:
        translators: dict[str, Callable[[Json], str]] = {
            "json_schema": lambda part: JsonTranslator(self.rules, part).translate(),
            "const_string": lambda part: literal(part["value"]),
            "optional": lambda part: f"({self.translate(part['content'])})?",
            "regex": lambda part: from_regex(part["pattern"]),
            "any_text": self._any_text,
            "sequence": lambda part: " ".join(map(self.translate, part["elements"])),
            "or": lambda part: one_of(map(self.translate, part["elements"])),
            "plus": lambda part: f"({self.translate(part['content'])})+",
            "tag": self._tag,
            "triggered_tags": self._triggered_tags,
        }
        if part["type"] not in translators:
            raise ValueError(f"the format {part['type']!r} needs vLLM")
        return translators[part["type"]](part)

    def _any_text(self, part: Json) -> str:
        if not part.get("excludes"):
            return ".*"
        (word,) = part["excludes"]
        return text_before(self.rules, word, then_word=False)

    def _tag(self, part: Json) -> str:
        return f"{literal(part['begin'])} {self.translate(part['content'])} {literal(part['end'])}"

    def _triggered_tags(self, part: Json) -> str:
        (trigger,) = part["triggers"]
        rests = [tag | {"begin": tag["begin"].removeprefix(trigger)} for tag in part["tags"]]
        rest = self.rules.add(one_of(map(self._tag, rests)))
        text_and_tag = f"{text_before(self.rules, trigger, then_word=True)} {rest}"
        text = text_before(self.rules, trigger, then_word=False)
        more = ""
        if not part.get("stop_after_first"):
            more = f"({text_and_tag})* {text}"
        if part.get("at_least_one"):
            return f"{literal(trigger)} {rest} {more}"
        return one_of([f"{text_and_tag} {more}", text])
