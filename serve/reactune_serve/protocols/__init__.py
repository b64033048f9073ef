"""Reads and writes the requests and replies of model APIs, for the gateway and for every client.

The protocols are in `chat`, `completions`, `responses` and `anthropic`. To add one, subclass
`interface.WireProtocol` in a new module and list it in `table.PROTOCOLS`. Other code calls
`requests.as_chat` and `replies.read_reply`, which pick the protocol from that table.

The base install imports this package, so nothing here may import a web framework.
"""
