"""Reads a config file, the files that it extends, and `--set` overrides.

All of them are first flattened to dotted keys such as `train.rank`, and each value remembers its
source. So an error can name the file and the line, and a relative path can start from the file in
which it stands. With `--set`, it starts from the working directory.
"""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from reactune.config.data import HUB_PREFIX
from reactune.config.schema import DEFAULT_SOURCE, Config, SettingSource
from reactune.store import yaml_files
from reactune.store.text import read_text
from reactune_serve.base.errors import InputError


class _Setting(NamedTuple):
    value: Any
    source: SettingSource


_Entry = tuple[yaml.Node, yaml.Node]
_Settings = dict[str, _Setting]
"""What the user has set, by dotted key."""

_MAPPING_SETTINGS = ("extra", "fields", "roles")
"""One entry of these can be set alone, as in `teacher.extra.reasoning_effort`."""
_NAME_OR_PATH_KEYS = (
    "train.model",
    "train.chat_template",
    "serve.command",
    "eval.large_model",
    "knowledge.model",
    "cache.model",
)
"""The value of these is a path if that path exists, and otherwise a name, such as a model's."""
_SECRET_NAMES = ("api_key", "key", "token")
_TYPO_SIMILARITY = 0.85


def load_config(path: str | Path | None = None, overrides: Sequence[str] = ()) -> Config:
    """Load the YAML file at `path`, or the defaults, and apply each `key=value` of `overrides`.

    A bad setting raises an `InputError` that names its file and line.
    """
    settings: _Settings = {}
    if path:
        settings = _read_file(Path(path), extended_by=())
    for override in overrides:
        key, setting = _read_override(override)
        settings[key] = setting
    try:
        config = Config.model_validate(_nest(settings))
    except ValidationError as error:
        raise InputError(_explain_error(error, settings)) from None
    if path and "name" not in settings and Path(path).stem != "reactune":
        config.name = Path(path).stem
    config._sources = {key: setting.source for key, setting in settings.items()}
    for key, setting in settings.items():
        _resolve_paths(config, key, setting.source.folder)
    return config


def sections() -> dict[str, type[BaseModel]]:
    """Return the class of each section of the config, by the section's name."""
    return {
        name: type(field.default)
        for name, field in Config.model_fields.items()
        if isinstance(field.default, BaseModel)
    }


def unknown_key_message(key: str, source: SettingSource, known: Iterable[str]) -> str:
    """Return the error message for an unknown key, with the `known` key that was probably meant."""
    problem = f"{source.place}: unknown key {key}."
    if suggestion := _suggest_key(key, list(known)):
        return f"{problem} Did you mean {suggestion}?"
    return f"{problem} Remove it; docs/reference/config.md lists every key."


def _suggest_key(key: str, known: list[str]) -> str | None:
    """Try a small typo first, then the same name in another section, then anything similar."""
    if matches := get_close_matches(key, known, n=1, cutoff=_TYPO_SIMILARITY):
        return matches[0]
    for known_key in known:
        if _last_part(known_key) == _last_part(key):
            return known_key
    if matches := get_close_matches(key, known, n=1):
        return matches[0]
    return None


def _last_part(key: str) -> str:
    return key.rpartition(".")[2]


def _read_file(path: Path, extended_by: tuple[Path, ...]) -> _Settings:
    """Return the settings of a file, on top of those of the files that it extends."""
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself. Remove one `extends` from the circle.")
    try:
        settings = _parse_yaml(path)
    except yaml.YAMLError as error:
        raise InputError(explain_yaml_error(error, path)) from None
    extends = settings.pop("extends", None)
    if extends is None or not extends.value:
        return settings
    parents = extends.value if isinstance(extends.value, list) else [extends.value]
    inherited: _Settings = {}
    for parent in parents:
        inherited |= _read_file(path.parent / str(parent), (*extended_by, path.resolve()))
    return inherited | settings


def _parse_yaml(path: Path) -> _Settings:
    # `yaml.safe_load` would lose the line numbers, and hide a key that is set twice.
    text = read_text(path)
    loader = yaml_files.Loader(text)
    root = yaml_files.compose(loader, text, path)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}:1: a config is a list of `key: value` lines.")
    settings: _Settings = {}
    for key, line, node in _flatten(root, loader):
        source = SettingSource(f"{path}:{line}", path.parent)
        if key in settings:
            raise InputError(f"{source.place}: {key} is set twice. Keep one.")
        settings[key] = _Setting(_construct(key, node, loader, source), source)
    return settings


def _construct(key: str, node: yaml.Node, loader: yaml.SafeLoader, source: SettingSource) -> Any:
    """Return a setting's value. Where it takes text, `3.10`, `no` and a date stay as typed."""
    if isinstance(node, yaml.ScalarNode) and _takes_text(key) and not node.tag.endswith(":null"):
        return node.value
    try:
        return loader.construct_object(node, deep=True)
    except (ValueError, LookupError, AttributeError):
        raise InputError(f"{source.place}: {key} has no valid value. Put it in quotes.") from None


def _list_entries(mapping: yaml.MappingNode, loader: yaml.SafeLoader) -> list[_Entry]:
    """Return the keys and values of a mapping, after those that `<<` adds and it does not set."""
    own = [entry for entry in mapping.value if not entry[0].tag.endswith(":merge")]
    merged = yaml.MappingNode(mapping.tag, list(mapping.value))
    loader.flatten_mapping(merged)
    own_names = {str(key.value) for key, _ in own}
    added = {str(key.value): (key, value) for key, value in merged.value}
    return [entry for name, entry in added.items() if name not in own_names] + own


def _flatten(
    root: yaml.MappingNode, loader: yaml.SafeLoader
) -> Iterator[tuple[str, int, yaml.Node]]:
    """Yield the dotted key, the line and the value of each setting. An empty section has none."""
    for key, value in _list_entries(root, loader):
        if str(key.value).startswith("x-"):
            continue  # As in Docker Compose, such a key only holds anchors.
        if isinstance(value, yaml.MappingNode):
            for inner_key, inner_value in _list_entries(value, loader):
                yield f"{key.value}.{inner_key.value}", inner_key.start_mark.line + 1, inner_value
        elif not (key.value in sections() and value.value == ""):
            yield str(key.value), key.start_mark.line + 1, value


def explain_yaml_error(error: yaml.YAMLError, path: Path) -> str:
    """Return the message for a file that is not valid YAML, with the line and the usual fix."""
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else 1
    problem = getattr(error, "problem", None) or getattr(error, "reason", "")
    return (
        f"{path}:{line}: this is not valid YAML ({problem}). "
        "Indent with spaces, and quote a value that holds a colon."
    )


def _read_override(override: str) -> tuple[str, _Setting]:
    key, equals_sign, text = override.partition("=")
    if not equals_sign:
        raise InputError(f"--set {key}: write it as --set key=value.")
    key = key.strip()
    return key, _Setting(_parse_override_value(key, text), SettingSource("--set", Path()))


def _parse_override_value(key: str, text: str) -> Any:
    """Read the value as YAML, unless the setting takes text: the model `3.10` is not a number."""
    is_null_or_list = text in ("", "null") or text.startswith("[")
    if _takes_text(key) and not is_null_or_list:
        return text
    try:
        return yaml_files.load(text, f"--set {key}")
    except (yaml.YAMLError, ValueError):
        return text


def _takes_text(key: str) -> bool:
    """Return whether the setting holds a string or a path, or a list of them."""
    section_name, _, name = key.partition(".")
    field = sections().get(section_name, Config).model_fields.get(name or key)
    if field is None or get_origin(field.annotation) is dict:
        return False
    types = {field.annotation, *get_args(field.annotation)}
    return str in types or Path in types


def _nest(settings: _Settings) -> dict[str, Any]:
    """Turn the dotted keys into the nested dictionaries that `Config` validates."""
    section_names = sections().keys()
    tree: dict[str, Any] = {}
    for key, (value, source) in settings.items():
        if key in section_names:
            raise InputError(f"{source.place}: {key} is a section. Set a key inside it.")
        section_name, _, name = key.partition(".")
        if not name or section_name not in section_names:
            tree[key] = value  # A top-level setting, or an unknown key that validation reports.
            continue
        section = tree.setdefault(section_name, {})
        field, _, entry = name.partition(".")
        if entry and field in _MAPPING_SETTINGS:
            section.setdefault(field, {})[entry] = value
        else:
            section[name] = value
    return tree


def _explain_error(error: ValidationError, settings: _Settings) -> str:
    """Return a message about the first bad setting. It omits the value, which may be a secret."""
    details = error.errors(include_input=False)[0]
    key = ".".join(str(part) for part in details["loc"][:2])
    inside_value = details["loc"][2:]
    source = settings[key].source if key in settings else DEFAULT_SOURCE
    if details["type"] == "extra_forbidden" and not inside_value:
        return _explain_unknown_key(key, source)
    # For a list of objects, such as `environment.mcp`, also name the field of the item.
    if len(inside_value) > 1 and isinstance(inside_value[0], int):
        key += f".{inside_value[1]}"
    return f"{source.place}: {key}: {details['msg'].removeprefix('Value error, ')}."


def _explain_unknown_key(key: str, source: SettingSource) -> str:
    if _last_part(key) in _SECRET_NAMES:
        return (
            f"{source.place}: unknown key {key}. Keys stay out of configs: put it in an "
            "environment variable, and name that in teacher.api_key_env."
        )
    known = ["name", "extends"]
    for section_name, section in sections().items():
        known += [f"{section_name}.{name}" for name in section.model_fields]
    return unknown_key_message(key, source, known)


def _resolve_paths(config: Config, key: str, folder: Path) -> None:
    """If the setting `key` holds relative paths, change them in `config` to start from `folder`."""
    section_name, _, name = key.partition(".")
    if not name:
        return
    section = getattr(config, section_name)
    value = getattr(section, name, None)
    if isinstance(value, Path):
        setattr(section, name, folder / value.expanduser())
    elif isinstance(value, list) and value and isinstance(value[0], Path):
        setattr(section, name, [_resolve_list_item(item, folder) for item in value])
    elif key == "train.candidates":
        section.candidates = [_path_or_name(item, folder) for item in section.candidates]
    elif key in _NAME_OR_PATH_KEYS and value:
        # As in a shell, a command without a slash is looked up on the PATH.
        is_bare_command = key == "serve.command" and "/" not in value
        if not is_bare_command:
            setattr(section, name, _path_or_name(value, folder))


def _path_or_name(value: str, folder: Path) -> str:
    path = folder / Path(value).expanduser()
    return str(path.absolute()) if path.exists() else value


def _resolve_list_item(path: Path, folder: Path) -> Path:
    if str(path).startswith(HUB_PREFIX):
        return path  # It names a dataset, not a file.
    return folder / path.expanduser()
