"""Runs the command line as `python -m reactune`."""

from reactune.cli import main

main()
