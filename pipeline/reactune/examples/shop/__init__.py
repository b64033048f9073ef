"""A support agent for an invented bicycle shop, built like an agent in production.

Run `python -m reactune.examples.shop --help`. The shop, its customers and its teacher are all
scripts, and a conversation depends only on its number. The package uses only the standard library,
so it starts quickly.
"""
