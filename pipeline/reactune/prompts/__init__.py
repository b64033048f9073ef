"""Reads the prompts and requests of agents that other programs run."""
