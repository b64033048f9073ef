"""The settings, how they are loaded from YAML files and `--set`, and the work folder's layout."""

from reactune.config.load import load_config
from reactune.config.schema import Config

__all__ = ["Config", "load_config"]
