"""Converts a transformers model to GGUF, the file format of llama.cpp and Ollama."""
