"""Talks to language models: the client, its cache, list prices and embeddings."""
