"""How the gateway runs."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, field_validator

from reactune_serve.base.urls import BaseUrl

Mode = Literal["teacher", "shadow", "canary", "cascade", "student"]
Period = Literal["day", "month", "total"]
_ONE_OR_MANY = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_VARIABLE = r"^[A-Z_][A-Z0-9_]*$"


class GatewaySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    upstream: BaseUrl | None = None
    """The teacher's base URL. Unset: `teacher.base_url`."""
    host: str = "127.0.0.1"
    """The address to bind. Any but loopback needs a key."""
    port: int = Field(default=8080, ge=0, le=65535)
    """0 takes a free one."""
    record: Path | None = None
    """The folder for the recording and the gateway's state. Unset: `runs/NAME/traffic`."""
    recording: bool = True
    """Write exchanges to that folder."""
    mode: Mode = "teacher"
    """Who answers."""
    share: float = Field(default=0.1, ge=0, le=1)
    """In canary mode: the share of runs that the student gets."""
    models: Annotated[list[Path], _ONE_OR_MANY] = []
    """Model folders. A request goes to the first that knows its prompt."""
    replicas: Annotated[list[BaseUrl], _ONE_OR_MANY] = []
    """Servers that run `models`. Unset: the gateway starts one."""
    verify: bool = True
    """Check each replica against the model folder before it gets a request."""
    any_prompt: bool = False
    """Send a changed prompt to a student that was trained with its prompt kept."""
    min_logprob: float | None = Field(default=-1.5, le=0)
    """Escalate a step whose action holds a less likely token. Set, it overrides calibration."""
    risky_tools: Annotated[list[str], _ONE_OR_MANY] = []
    """Escalate a step that calls one of these."""
    escalate_after: str | None = None
    """Also escalate the step after a tool result in which this regular expression is found."""
    student_timeout_s: float = Field(default=30, gt=0)
    """Escalate a step that takes longer."""
    student_max_tokens: int = Field(default=512, ge=1)
    """Tokens in a student's reply, unless the client asks for fewer."""
    student_temperature: float | None = Field(default=0, ge=0)
    """null takes the client's."""
    keys_env: str = Field(default="REACTUNE_GATEWAY_KEYS", pattern=_VARIABLE)
    """The variable that holds the keys that clients must send, separated by commas."""
    admin_key_env: str = Field(default="REACTUNE_ADMIN_KEY", pattern=_VARIABLE)
    """The variable that holds the key for switching. If it is empty, a client's key will do."""
    max_body_mb: float = Field(default=32, gt=0)
    """The largest request."""
    max_concurrency: int = Field(default=1024, ge=1)
    """Requests in flight. One more gets a 503."""
    upstream_timeout_s: float = Field(default=600, gt=0)
    """How long the teacher may stay silent."""
    shutdown_s: int = Field(default=30, ge=0)
    """How long open requests may take to finish once the gateway is told to stop."""
    alert_usd: Annotated[list[PositiveFloat], _ONE_OR_MANY] = []
    """Raise an alert when the period's spend on the teacher passes each of these."""
    alert_url: BaseUrl | None = None
    """Alerts are also posted here as JSON."""
    cap_usd: float | None = Field(default=None, ge=0)
    """Refuse requests for the teacher once the period's spend reaches this."""
    period: Period = "day"
    """When the spend starts again from zero, in UTC."""

    @field_validator("escalate_after")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"this is no regular expression ({error})") from None
        return pattern
