"""Starts the gateway, and hands it what knows about agents: prompts, judges and prices."""
