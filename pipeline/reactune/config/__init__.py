"""Settings: their schema, and loading them from YAML files and `--set`."""

from reactune.config.load import load_config
from reactune.config.schema import Config

__all__ = ["Config", "load_config"]
