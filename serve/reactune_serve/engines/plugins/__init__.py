"""Modules that vLLM loads. They import nothing of Reactune, which may not be installed there."""
