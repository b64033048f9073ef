"""Reads a user's YAML, and refuses one whose aliases stand for more than memory can hold."""

import re
from pathlib import Path
from typing import Any

import yaml

from reactune_serve.base.errors import InputError

MAX_GROWTH = 2**21
"""How many values and characters the aliases of a file may add to it."""

_TAG = "tag:yaml.org,2002:"
_CORE_SCALARS = {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]{0,300})",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+]?[0-9]+",
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
}


class Loader(yaml.SafeLoader):
    """Reads YAML as PyYAML does, but takes what only looks like a date for text."""


class JsonLikeLoader(yaml.SafeLoader):
    """Reads the types of YAML 1.2, as OpenAPI asks: `NO`, `12:30` and a date are all text."""


def _construct_date(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> Any:
    try:
        return loader.construct_yaml_timestamp(node)
    except ValueError:
        return node.value


Loader.add_constructor(f"{_TAG}timestamp", _construct_date)
JsonLikeLoader.yaml_implicit_resolvers = {
    None: [(_TAG + name, re.compile(rf"(?:{text})\Z")) for name, text in _CORE_SCALARS.items()]
}


def compose(loader: yaml.SafeLoader, text: str, place: Path | str) -> yaml.Node | None:
    """Return the root node of the text that `loader` was made for, once its size is checked."""
    try:
        root = loader.get_single_node()
        size = _measure(root, {}) if root else 0
    except RecursionError:
        raise InputError(
            f"{place}:1: this YAML is nested too deep, or an alias holds itself. Write it flatter."
        ) from None
    if size > 2 * len(text) + MAX_GROWTH:
        raise InputError(
            f"{place}:1: its aliases stand for more than {MAX_GROWTH:,} values and characters. "
            "Use fewer aliases inside aliases."
        )
    return root


def load(text: str, place: Path | str, loader_class: type[yaml.SafeLoader] = Loader) -> Any:
    """Return the value in a text. It raises `yaml.YAMLError` for wrong syntax."""
    loader = loader_class(text)
    root = compose(loader, text, place)
    return root and loader.construct_document(root)


def _measure(node: yaml.Node, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        if isinstance(node, yaml.ScalarNode):
            sizes[id(node)] = 1 + len(node.value)
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [item for pair in node.value for item in pair] if is_mapping else node.value
            sizes[id(node)] = 1 + sum(_measure(child, sizes) for child in children)
    return sizes[id(node)]
