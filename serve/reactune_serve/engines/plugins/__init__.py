"""Modules that vLLM loads. It may live in another environment, so they import nothing of ours."""
