"""Reads a student's reply to one request, and gets a grounded one if it invented a value.

The gateway, Reactune's own loop and the evaluation on logs all use this.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from reactune.agent.grounding.checking import Grounding
from reactune.core.trajectory import Step
from reactune.dialects import formats
from reactune.dialects.base import message_text
from reactune.dialects.constraints import exact_tagged_calls
from reactune.dialects.terse import TERSE
from reactune.llm.client import RejectedError
from reactune.prompts.clients import Client
from reactune.prompts.translation import read_terse, same_but_for_spacing, write_for_client
from reactune_serve.base.json_values import Json
from reactune_serve.protocols.replies import Reply


@dataclass(frozen=True)
class StudentReader:
    """Knows the dialect of a student's reply, and which of its values must be copied."""

    client: Client
    terse: bool = False
    grounding: Grounding | None = None
    call_syntax: str | None = None
    """What `tool_parser` says of the student's chat template."""

    def read(self, reply: Reply) -> Step:
        """Return the step as the student wrote it, whether its values are grounded or not."""
        if self.terse:
            return read_terse(reply.message, self.client, cut_off=reply.cut_off)
        return self.client.read(reply.message, reply.cut_off)

    def read_grounded(self, reply: Reply) -> Step:
        """Return the step, which is malformed if it has an invented value."""
        step = self.read(reply)
        if not self.grounding:
            return step
        return self.grounding.refuse_invented(step, message_text(reply.message).strip())

    def has_invented_value(self, reply: Reply) -> bool:
        """Return whether the reply has a value that is in none of its sources."""
        return bool(self.grounding and self.grounding.invented_values(self.read(reply)))

    def grounding_fields(self, reply: Reply) -> Json:
        """Return the request fields for a second try, or `{}` if none is needed or could help."""
        if not self.grounding:
            return {}
        step = self.read(reply)
        if not self.grounding.invented_values(step):
            return {}
        return self.grounding.grammar_fields(step, partial(self._exact_format, reply))

    async def grounded(
        self, request: Json, reply: Reply, ask: Callable[[Json], Awaitable[Reply]]
    ) -> Reply:
        """Return `reply`, or the student's second try at it if it has an invented value."""
        if fields := self.grounding_fields(reply):
            with suppress(RejectedError):  # The engine could not compile the grammar.
                return await ask(request | fields)
        return reply

    def _exact_format(self, reply: Reply, step: Step) -> Json | None:
        """Return the format of exactly `step`, written as the student wrote `reply`."""
        if self.terse:
            return formats.exactly(TERSE.render(step, self.client.tools)["content"])
        if self.client.dialect.native and step.calls:
            return exact_tagged_calls(step, self.call_syntax)
        ours = write_for_client(self.read(reply), self.client)["content"]
        for label in ("", "Thought:"):  # A client may end its request with the first label.
            if same_but_for_spacing(ours.removeprefix(label), message_text(reply.message)):
                text = write_for_client(step, self.client)["content"]
                return formats.exactly(text.removeprefix(label))
        return None
