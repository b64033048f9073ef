"""OpenAI's Chat Completions API, which is also what a student's server speaks."""

from collections.abc import Iterator

from reactune_serve.base.json_values import Json
from reactune_serve.protocols.choices import ChoicesProtocol, chunk_events, write_one_choice
from reactune_serve.protocols.interface import OutgoingReply, StreamEvent

CHAT = "/v1/chat/completions"


class ChatProtocol(ChoicesProtocol):
    """A request holds `messages`, and a reply holds one more message."""

    path = CHAT

    def read_messages(self, body: Json) -> list[Json]:
        """Return the request's own messages."""
        return list(body["messages"])

    def write_reply(self, body: Json, reply: OutgoingReply) -> Json:
        """Write a `chat.completion` object."""
        content = {"message": reply.message}
        return write_one_choice(
            body, reply, content, id_prefix="chatcmpl-", object_type="chat.completion"
        )

    def split_into_events(self, body: Json, payload: Json) -> Iterator[StreamEvent]:
        """Send the whole message as one delta, and the finish reason in a second event."""
        choice = dict(payload["choices"][0])
        delta = dict(choice.pop("message"))
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": index} | call for index, call in enumerate(calls)]
        pieces = [choice | {"finish_reason": None, "delta": delta}, choice | {"delta": {}}]
        return chunk_events(body, payload | {"object": "chat.completion.chunk"}, pieces)
