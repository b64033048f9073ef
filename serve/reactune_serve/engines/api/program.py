"""What the programs that serve this API share: their arguments, tokenizer and web server."""

import argparse
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from transformers import AutoTokenizer

from reactune_serve.model.loading import load

_SHUTDOWN_TIMEOUT_S = 2
"""How long replies in progress may go on after a signal to stop."""


def make_parser(module: str) -> argparse.ArgumentParser:
    """Return a parser for the arguments that `api_command` writes."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}")
    parser.add_argument("weights")
    parser.add_argument("--name", required=True)
    parser.add_argument("--adapter")
    parser.add_argument("--chat-template", type=Path)
    parser.add_argument("--max-model-len", type=int, default=4096)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    return parser


def load_tokenizer(args: argparse.Namespace) -> Any:
    """Return the model's tokenizer, with the chat template that the arguments name."""
    tokenizer = load(AutoTokenizer, args.weights)
    if args.chat_template:
        tokenizer.chat_template = args.chat_template.read_text(encoding="utf-8")
    return tokenizer


def length_within_limit(args: argparse.Namespace, model_config: Any) -> int:
    """Return the length that the arguments ask for, or the model's limit if that is lower."""
    wanted: int = args.max_model_len
    return min(wanted, getattr(model_config.get_text_config(), "max_position_embeddings", wanted))


def serve_forever(app: ASGIApp, args: argparse.Namespace) -> None:
    """Serve `app` until a signal arrives."""
    uvicorn.run(
        app,
        host=args.host,
        port=args.port,
        access_log=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
