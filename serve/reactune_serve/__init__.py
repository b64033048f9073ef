"""Serves a model folder as an OpenAI-compatible endpoint, with a gateway in front of it."""
