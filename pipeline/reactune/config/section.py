"""What every section of the settings shares."""

from pydantic import BaseModel, BeforeValidator, ConfigDict


def _wrap_single_item(value: object) -> object:
    if isinstance(value, str | dict):
        return [value]
    return value


ONE_OR_MANY = BeforeValidator(_wrap_single_item)
"""Lets the user write a single item where a list is expected."""
VARIABLE = r"^[A-Z_][A-Z0-9_]*$"
"""The pattern of an environment variable's name. A key pasted in its place does not match."""


class Section(BaseModel):
    """A section of the config. An unknown key is an error.

    The docstring under each setting becomes its row in `docs/reference/config.md`.
    """

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
