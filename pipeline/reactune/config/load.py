"""Reads a config file, the files that it extends, and `--set` overrides.

A relative path starts from the file in which it stands, or from the working directory when it
was given with `--set`.
"""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from reactune.config.data import HUB
from reactune.config.schema import Config, SettingSource
from reactune.store.text import read_text
from reactune_serve.base.errors import InputError

_Given = dict[str, tuple[Any, SettingSource]]
_NAME_OR_PATH = (
    "train.model",
    "train.chat_template",
    "serve.command",
    "eval.large_model",
    "knowledge.model",
    "cache.model",
)


def load_config(path: str | Path | None = None, overrides: Sequence[str] = ()) -> Config:
    """Load `path`, or the defaults, and apply each `key=value` of `overrides`."""
    given = _read_file(Path(path), ()) if path else {}
    given |= dict(map(_read_override, overrides))
    tree: dict[str, Any] = {}
    for key, (value, source) in given.items():
        section, _, name = key.partition(".")
        if name and section in sections():
            field, _, entry = name.partition(".")
            if entry and field in ("extra", "fields"):
                tree.setdefault(section, {}).setdefault(field, {})[entry] = value
            else:
                tree.setdefault(section, {})[name] = value
        elif key in sections():
            raise InputError(f"{source.place}: {key} is a section. Set a key inside it.")
        else:
            tree[key] = value
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error, given)) from None
    if path and "name" not in given and Path(path).stem != "reactune":
        config.name = Path(path).stem
    config._sources = {key: source for key, (_, source) in given.items()}
    _resolve_paths(config, given)
    return config


def sections() -> dict[str, type[BaseModel]]:
    return {
        name: type(field.default)
        for name, field in Config.model_fields.items()
        if isinstance(field.default, BaseModel)
    }


def unknown_key(key: str, source: SettingSource, known: Iterable[str]) -> str:
    known = list(known)
    elsewhere = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    close = get_close_matches(key, known, n=1, cutoff=0.85) or elsewhere
    close = close or get_close_matches(key, known, n=1)
    fix = "Remove it; docs/reference/config.md lists every key."
    if close:
        fix = f"Did you mean {close[0]}?"
    return f"{source.place}: unknown key {key}. {fix}"


def _read_file(path: Path, extended_by: tuple[Path, ...]) -> _Given:
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself. Remove one `extends` from the circle.")
    try:
        loader = yaml.SafeLoader(read_text(path))
        root = loader.get_single_node()
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}:1: a config is a list of `key: value` lines.")
        given: _Given = {}
        for key, line, node in _entries(root, "") if root else ():
            source = SettingSource(f"{path}:{line}", path.parent)
            if key in given:
                raise InputError(f"{source.place}: {key} is set twice. Keep one.")
            given[key] = loader.construct_object(node, deep=True), source
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise InputError(
            f"{path}:{mark.line + 1 if mark else 1}: this is not valid YAML ({problem}). "
            "Indent with spaces, and quote a value that holds a colon."
        ) from None
    parents: Any = given.pop("extends", (None, None))[0] or []
    inherited: _Given = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        inherited |= _read_file(path.parent / str(parent), (*extended_by, path.resolve()))
    return inherited | given


def _entries(mapping: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, int, yaml.Node]]:
    for key, value in mapping.value:
        if not prefix and isinstance(value, yaml.MappingNode):
            yield from _entries(value, f"{key.value}.")
        elif prefix or key.value not in sections() or value.value != "":
            yield f"{prefix}{key.value}", key.start_mark.line + 1, value


def _read_override(text: str) -> tuple[str, tuple[Any, SettingSource]]:
    key, equals, raw = text.partition("=")
    if not equals:
        raise InputError(f"--set {key}: write it as --set key=value.")
    key = key.strip()
    section, _, name = key.partition(".")
    field = sections().get(section, Config).model_fields.get(name or key)
    value: Any = raw
    is_text = field and {str, Path} & {field.annotation, *get_args(field.annotation)}
    is_mapping = field and get_origin(field.annotation) is dict
    if not is_text or is_mapping or raw in ("", "null") or raw.startswith("["):
        try:
            value = yaml.safe_load(raw)
        except yaml.YAMLError:
            value = raw
    return key, (value, SettingSource("--set", Path()))


def _explain(error: ValidationError, given: _Given) -> str:
    first = error.errors(include_input=False)[0]
    key = ".".join(str(part) for part in first["loc"][:2])
    source = given.get(key, (None, SettingSource("the config", Path())))[1]
    if first["type"] != "extra_forbidden" or len(first["loc"]) > 2:
        key += "".join(f".{part}" for part in first["loc"][3:4] if isinstance(first["loc"][2], int))
        return f"{source.place}: {key}: {first['msg'].removeprefix('Value error, ')}."
    if key.split(".")[-1] in ("api_key", "key", "token"):
        return (
            f"{source.place}: unknown key {key}. Keys stay out of configs: put it in an "
            "environment variable, and name that in teacher.api_key_env."
        )
    known = [
        f"{name}.{field}" for name, model in sections().items() for field in model.model_fields
    ]
    return unknown_key(key, source, ["name", "extends", *known])


def _from_folder(source: SettingSource, path: Path) -> Path:
    return path if str(path).startswith(HUB) else source.folder / path.expanduser()


def _resolve_paths(config: Config, given: _Given) -> None:
    for key, (_, source) in given.items():
        section_name, _, name = key.partition(".")
        section = getattr(config, section_name)
        value = getattr(section, name, None) if name else None
        if isinstance(value, Path):
            setattr(section, name, source.folder / value.expanduser())
        elif isinstance(value, list) and value and isinstance(value[0], Path):
            setattr(section, name, [_from_folder(source, item) for item in value])
        elif key in _NAME_OR_PATH and value:
            path = source.folder / Path(value).expanduser()
            if path.exists() and ("/" in value or key != "serve.command"):
                setattr(section, name, str(path.absolute()))
