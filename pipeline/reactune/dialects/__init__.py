"""The four ways in which agents write a step. Each dialect both renders and parses."""

from reactune.dialects.base import Dialect, UnrepresentableError
from reactune.dialects.bracket import BracketDialect
from reactune.dialects.json_object import JsonDialect
from reactune.dialects.native import ToolsDialect
from reactune.dialects.react import ReactDialect
from reactune_serve.base.errors import InputError

__all__ = ["DIALECTS", "Dialect", "UnrepresentableError", "get_dialect"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (ReactDialect(), JsonDialect(), BracketDialect(), ToolsDialect())
}


def get_dialect(name: str) -> Dialect:
    """Return the dialect `react`, `json`, `bracket` or `tools`."""
    if name not in DIALECTS:
        raise InputError(f"There is no dialect {name!r}. Choose one of: {', '.join(DIALECTS)}.")
    return DIALECTS[name]
