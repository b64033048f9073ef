"""The table of protocols. The gateway's routes and the readers of replies are built from it."""

from reactune_serve.protocols.anthropic import AnthropicProtocol
from reactune_serve.protocols.chat import ChatProtocol
from reactune_serve.protocols.completions import CompletionsProtocol
from reactune_serve.protocols.interface import WireProtocol
from reactune_serve.protocols.responses import ResponsesProtocol

PROTOCOLS: dict[str, WireProtocol] = {
    protocol.path: protocol
    for protocol in (
        ResponsesProtocol(),
        ChatProtocol(),
        CompletionsProtocol(),
        AnthropicProtocol(),
    )
}
"""Each protocol by its route. A reply is read by the first one that recognises its shape."""
