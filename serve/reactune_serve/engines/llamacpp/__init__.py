"""Serves a model with llama.cpp's `llama-server`."""
