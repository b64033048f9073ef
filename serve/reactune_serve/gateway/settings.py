"""Defines the `gateway` section of the config."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    field_validator,
)

from reactune_serve.base.urls import BaseUrl

Mode = Literal["teacher", "shadow", "canary", "cascade", "student"]
Side = Literal["student", "teacher"]
Period = Literal["day", "month", "total"]
_VARIABLE_NAME = r"^[A-Z_][A-Z0-9_]*$"


def _as_list(value: object) -> object:
    if isinstance(value, list):
        return value
    return [value]


def _check_store_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("redis", "rediss", "unix"):
        raise ValueError("write it as redis://HOST:PORT/DATABASE")
    if parts.password or "password=" in parts.query:
        raise ValueError("put the password in $REACTUNE_STORE_PASSWORD, and not in the URL")
    return url


_ONE_OR_MANY = BeforeValidator(_as_list)
StoreUrl = Annotated[str, AfterValidator(_check_store_url)]


class GatewaySettings(BaseModel):
    """The settings of the gateway, including the rules of its cascade."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    upstream: BaseUrl | None = None
    """The teacher's base URL. If it is unset, `teacher.base_url` is used."""
    host: str = "127.0.0.1"
    """The address to listen on. Any address but loopback needs a key in `keys_env`."""
    port: int = Field(default=8080, ge=0, le=65535)
    """The port to listen on. With 0, a free port is chosen."""
    record: Path | None = None
    """The folder for the recording and the gateway's state. The default is `runs/NAME/traffic`."""
    recording: bool = True
    """Write each request and its reply to the `record` folder."""
    compact: bool = True
    """Store a repeated prompt, tool list or history once. If false, each line has whole bodies."""
    keep_days: int | None = Field(default=None, ge=1, le=36_500)
    """Delete a day of the recording when it is this many days old. If unset, all are kept."""
    store: StoreUrl | None = None
    """A Redis URL through which several gateways share one route and one spend cap."""
    store_prefix: str = "reactune"
    """The start of the keys in `store`. Gateways share their state if they have the same one."""
    store_password_env: str = Field(default="REACTUNE_STORE_PASSWORD", pattern=_VARIABLE_NAME)
    """The environment variable that holds the password of `store`."""
    mode: Mode = "teacher"
    """Who answers: `teacher`, `shadow`, `canary`, `cascade` or `student`."""
    share: float = Field(default=0.1, ge=0, le=1)
    """The share of runs that go to the student in `canary` mode."""
    call_types: dict[str, Mode] = {}
    """Another mode for some call types, by name. It has no effect while `mode` is `teacher`."""
    models: Annotated[list[Path], _ONE_OR_MANY] = []
    """The students' model folders. A request goes to the first student that knows its prompt."""
    replicas: Annotated[list[BaseUrl], _ONE_OR_MANY] = []
    """The base URLs of servers that run `models`. If there are none, the gateway starts one."""
    verify: bool = True
    """Check each replica against the model folder before it gets a request."""
    any_prompt: bool = False
    """Send a changed prompt to a student that was trained with its prompt kept."""
    min_logprob: float | None = Field(default=-1.5, le=0)
    """Escalate if an action token's log-probability is lower. If set, it overrides calibration."""
    risky_tools: Annotated[list[str], _ONE_OR_MANY] = []
    """Escalate a step that calls one of these tools."""
    write_tools: Annotated[list[str], _ONE_OR_MANY] = []
    """The tools that change something. A call of one needs more confidence, and is counted."""
    min_write_logprob: float | None = Field(default=None, le=0)
    """`min_logprob` for a step that calls one of `write_tools`. If unset, it is half of that."""
    escalate_after: str | None = None
    """Also escalate the step after a tool result in which this regular expression is found."""
    student_timeout_s: float = Field(default=30, gt=0)
    """Escalate a step if the student takes longer than this many seconds."""
    student_max_tokens: int = Field(default=512, ge=1)
    """The most tokens in a student's reply. A client may ask for fewer."""
    student_temperature: float | None = Field(default=0, ge=0)
    """The student's temperature. With null, the client's temperature is used."""
    keys_env: str = Field(default="REACTUNE_GATEWAY_KEYS", pattern=_VARIABLE_NAME)
    """The environment variable that holds the keys that clients must send, separated by commas."""
    admin_key_env: str = Field(default="REACTUNE_ADMIN_KEY", pattern=_VARIABLE_NAME)
    """The environment variable with the key for switching. If it is empty, any client may."""
    max_body_mb: float = Field(default=32, gt=0)
    """The size of the largest request that is accepted, in megabytes."""
    max_reply_mb: float = Field(default=64, gt=0)
    """The size of the largest reply that is taken from the teacher, in megabytes, unpacked."""
    max_concurrency: int = Field(default=1024, ge=1)
    """The most requests that may be open at once. Any more get status 503."""
    upstream_timeout_s: float = Field(default=600, gt=0)
    """How many seconds the teacher may send nothing before the request fails."""
    shutdown_s: int = Field(default=30, ge=0)
    """How many seconds open requests get to finish once the gateway is told to stop."""
    alert_usd: Annotated[list[PositiveFloat], _ONE_OR_MANY] = []
    """Raise an alert when the period's spend on the teacher passes each of these dollar amounts."""
    alert_url: BaseUrl | None = None
    """A URL to which each alert is also posted, as JSON."""
    cap_usd: float | None = Field(default=None, ge=0)
    """Refuse requests for the teacher once the period's spend reaches this many dollars."""
    cap_wait_s: float = Field(default=30, ge=0)
    """How many seconds a request may wait for open requests that might use up `cap_usd`."""
    period: Period = "day"
    """The period over which spend is counted: `day` or `month` in UTC, or `total`."""

    @field_validator("escalate_after")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"this is not a regular expression ({error})") from None
        return pattern
