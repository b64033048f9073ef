"""Understands the prompts and requests of other people's agents."""
