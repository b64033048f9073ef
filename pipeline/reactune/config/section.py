"""What every section of the settings shares."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
VARIABLE = r"^[A-Z_][A-Z0-9_]*$"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
