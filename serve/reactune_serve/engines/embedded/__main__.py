"""Runs the embedded engine: `python -m reactune_serve.engines.embedded WEIGHTS --name NAME`."""

import sys

from reactune_serve.base.errors import ReactuneError
from reactune_serve.engines.api import program
from reactune_serve.engines.api.app import create_app
from reactune_serve.engines.embedded.model import load_model
from reactune_serve.engines.embedded.scheduler import Scheduler
from reactune_serve.model.loading import silence_transformers


def main() -> None:
    """Load the model that the command line names, and serve it until a signal arrives."""
    args = program.make_parser("reactune_serve.engines.embedded").parse_args()
    silence_transformers()
    try:
        tokenizer = program.load_tokenizer(args)
        model = load_model(args.weights, args.adapter)
    except ReactuneError as error:
        sys.exit(f"{type(error).__name__}: {error}")
    length = program.length_within_limit(args, model.config)
    program.serve_forever(create_app(Scheduler(model, tokenizer), args.name, length), args)


if __name__ == "__main__":
    main()
