"""A model folder in, an OpenAI-compatible endpoint out."""
