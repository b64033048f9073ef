"""Writes call types as a YAML file that a person can correct, and reads such a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from reactune.config.load import explain_yaml_error
from reactune.prompts.naming import name_call_types
from reactune.prompts.prompt import Prompt
from reactune.prompts.templates import Template, placeholder
from reactune.store.text import read_text
from reactune_serve.base.atomic import PRIVATE, write_text
from reactune_serve.base.errors import InputError, first_problem
from reactune_serve.base.json_values import Json
from reactune_serve.base.versioned import VERSION, check_version
from reactune_serve.protocols.chat import CHAT
from reactune_serve.protocols.plain_chat import NotChatError
from reactune_serve.protocols.requests import as_chat

_HEADER = """\
# Call types. To use your corrections, name this file in format.call_types and train again.
# To make text a slot, write {{name}} in its place, and add `name: {kind: value}` under `slots`.
# To make a slot fixed, write its text in its place, and remove it from `slots`.
# The kinds are date, id, value, choice, passages and text. See docs/guides/call-types.md.
"""
_FIRST_KEYS = ("name", "messages", "head", "turn", "tail", "closing", "slots", "optional_tools")
_SET_BY_TRAINING = {"tag", "learnt", "unused_fields", "terse"}


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as a block, and never writes an alias."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_call_types(path: Path, prompts: Sequence[Prompt]) -> None:
    """Write the call types, with the parts that a person may want to correct first."""
    entries = []
    for prompt in prompts:
        fields = prompt.model_dump(exclude_defaults=True, exclude=_SET_BY_TRAINING)
        if prompt.tools:
            fields.pop("specs", None)  # They repeat the tools.
        entries.append({key: fields[key] for key in _FIRST_KEYS if key in fields} | fields)
    document = {"version": VERSION, "call_types": entries}
    text = yaml.dump(document, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100)
    write_text(path, _HEADER + text, PRIVATE)


def read_call_types(path: Path) -> list[Prompt]:
    """Read a file of call types. Raises `InputError`, with the line, if one is not sound."""
    try:
        document, lines = _parse(path)
    except yaml.YAMLError as error:
        raise InputError(explain_yaml_error(error, path)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: a value cannot be read ({error}). Put it in quotes.") from None
    if not lines:
        raise InputError(
            f"{path}:1: it lists no `call_types`. Write it with: reactune audit LOGS -o {path}"
        )
    if str(document.get("version", VERSION)) != str(VERSION):
        check_version(document["version"], path)
    prompts: list[Prompt] = []
    for entry, line in zip(document["call_types"], lines, strict=True):
        try:
            prompts.append(_read_entry(entry, {prompt.name for prompt in prompts}))
        except ValidationError as error:
            raise InputError(f"{path}:{line}: {first_problem(error)}. Correct it.") from None
        except ValueError as error:
            raise InputError(f"{path}:{line}: {error}") from None
    name_call_types(prompts)
    return prompts


def _parse(path: Path) -> tuple[Json, list[int]]:
    """Return the file's content, and the line on which each call type starts."""
    text = read_text(path)
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):  # Aliases can make a small file huge.
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{path}:{line}: an alias is not allowed. Write the value out.")
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        return {}, []
    entries = {str(key.value): value for key, value in root.value}.get("call_types")
    if not isinstance(entries, yaml.SequenceNode):
        return {}, []
    document = yaml.constructor.SafeConstructor().construct_document(root)
    return document, [entry.start_mark.line + 1 for entry in entries.value]


def _read_entry(entry: Any, taken_names: set[str]) -> Prompt:
    prompt = Prompt.model_validate(entry)
    if unknown := sorted(map(str, entry.keys() - Prompt.model_fields.keys())):
        raise ValueError(f"a call type has no key `{unknown[0]}`. Check its spelling.")
    if prompt.name and prompt.name in taken_names:
        raise ValueError(f"two call types are named {prompt.name}. Rename one.")
    _make_plain(prompt)
    templates = [Template.parse(text, prompt.slots) for text in prompt.texts()]
    if unused := sorted(prompt.slots.keys() - {name for t in templates for name in t.names}):
        raise ValueError(f"no text has {placeholder(unused[0])}. Add it, or remove that slot.")
    if any("" in template.pieces[1:-1] for template in templates):
        raise ValueError("two slots have no fixed text between them. Make them one slot.")
    return prompt


def _make_plain(prompt: Prompt) -> None:
    """Give the messages and the tools the form that a request has when it is matched."""
    question = {"role": "user", "content": ""}
    body = {"messages": [*prompt.messages, question, *prompt.closing], "tools": prompt.tools}
    try:
        chat = as_chat(CHAT, body)
    except NotChatError:
        raise ValueError("give each message a role and a content, and each tool a name.") from None
    count = len(prompt.messages)
    prompt.messages, prompt.closing = chat["messages"][:count], chat["messages"][count + 1 :]
    prompt.tools = chat["tools"]
