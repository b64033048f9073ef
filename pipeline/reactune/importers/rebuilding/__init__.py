"""Rebuilds whole runs from single recorded requests and replies."""
