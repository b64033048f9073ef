"""Runs the embedded engine: `python -m reactune_serve.engines.embedded WEIGHTS --name NAME`."""

import argparse
import sys
from pathlib import Path

import uvicorn
from transformers import AutoTokenizer

from reactune_serve.base.errors import ReactuneError
from reactune_serve.engines.embedded.api import create_app
from reactune_serve.engines.embedded.model import load_model
from reactune_serve.engines.embedded.scheduler import Scheduler
from reactune_serve.model.loading import load, silence_transformers

_SHUTDOWN_TIMEOUT_S = 2
"""How long replies in progress may go on after a signal to stop."""


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reactune_serve.engines.embedded")
    parser.add_argument("weights")
    parser.add_argument("--name", required=True)
    parser.add_argument("--adapter")
    parser.add_argument("--chat-template", type=Path)
    parser.add_argument("--max-model-len", type=int, default=4096)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    return parser.parse_args()


def main() -> None:
    """Load the model that the command line names, and serve it until a signal arrives."""
    args = _parse_arguments()
    silence_transformers()
    try:
        tokenizer = load(AutoTokenizer, args.weights)
        model = load_model(args.weights, args.adapter)
    except ReactuneError as error:
        sys.exit(f"{type(error).__name__}: {error}")
    if args.chat_template:
        tokenizer.chat_template = args.chat_template.read_text(encoding="utf-8")
    text_config = model.config.get_text_config()
    model_limit = getattr(text_config, "max_position_embeddings", args.max_model_len)
    app = create_app(Scheduler(model, tokenizer), args.name, min(args.max_model_len, model_limit))
    uvicorn.run(
        app,
        host=args.host,
        port=args.port,
        access_log=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )


if __name__ == "__main__":
    main()
