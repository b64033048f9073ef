"""A shop, as a real MCP server (`mcp [PORT]`) or a real OpenAPI service (`http PORT`)."""

import asyncio
import os
import sys


async def price(name: str) -> int:
    """Get a fruit's price."""
    return {"fig": 3, "桃 1/2": 9}[name]


async def hang() -> str:
    """Never answer."""
    await asyncio.Event().wait()


async def flood() -> str:
    """Answer with 100 MB."""
    return "x" * 10**8


def serve_mcp(port=None):
    from mcp.server import MCPServer

    def die() -> str:
        """End the server."""
        os._exit(1)

    server = MCPServer("shop", log_level="CRITICAL")
    for tool in (price, hang, flood, die):
        server.tool(structured_output=False)(tool)
    server.run("streamable-http", host="127.0.0.1", port=int(port)) if port else server.run()


def serve_http(port):
    import uvicorn
    from fastapi import APIRouter, FastAPI, Header
    from fastapi.responses import PlainTextResponse, RedirectResponse
    from pydantic import BaseModel

    class Order(BaseModel):
        fruit: str
        kilos: int = 1
        extra: "Order | None" = None

    shop = APIRouter()
    shop.get("/price", operation_id="price")(price)
    shop.get("/hang", operation_id="hang")(hang)
    shop.get("/flood", operation_id="flood", response_class=PlainTextResponse)(flood)
    shop.get("/away", operation_id="away")(lambda: RedirectResponse("/private"))

    @shop.post("/stalls/{stall}/orders", operation_id="order")
    def order(stall: str, order: Order, authorization: str = Header("")):
        return [stall, order.fruit, order.kilos, authorization]

    api, app = FastAPI(), FastAPI()
    api.include_router(shop)
    app.mount("/shop", api)
    app.get("/private")(lambda: "secret")
    # Without the timeout, a stop would wait for the request that never ends.
    uvicorn.run(
        app, host="127.0.0.1", port=int(port), log_level="critical", timeout_graceful_shutdown=0
    )


if __name__ == "__main__":
    {"mcp": serve_mcp, "http": serve_http}[sys.argv[1]](*sys.argv[2:])
