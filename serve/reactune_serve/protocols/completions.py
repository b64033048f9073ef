"""OpenAI's older Completions API."""

from collections.abc import Iterator
from dataclasses import replace

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.choices import ChoicesProtocol, chunk_events, write_one_choice
from reactune_serve.protocols.interface import OutgoingReply, StreamEvent
from reactune_serve.protocols.plain_chat import require_string

COMPLETIONS = "/v1/completions"


class CompletionsProtocol(ChoicesProtocol):
    """A request holds a `prompt`, and a reply holds the text that follows it."""

    path = COMPLETIONS

    def read_messages(self, body: Json) -> list[Json]:
        """Return the prompt as one user message. A list must hold exactly one prompt."""
        prompt = body["prompt"]
        if isinstance(prompt, list):
            (prompt,) = prompt
        return [{"role": "user", "content": require_string(prompt)}]

    def write_reply(self, body: Json, reply: OutgoingReply) -> Json:
        """Write a `text_completion` object. This API has no tool calls."""
        content = {"text": reply.message["content"] or ""}
        reply = replace(reply, message={"content": content["text"]})
        return write_one_choice(
            body, reply, content, id_prefix="cmpl-", object_type="text_completion"
        )

    def split_into_events(self, body: Json, payload: Json) -> Iterator[StreamEvent]:
        """Send all in one event, because the SDK's type needs a finish reason in each."""
        return chunk_events(body, payload, payload["choices"])
