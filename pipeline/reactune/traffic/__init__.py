"""Reads the requests of other people's agents, and rebuilds their runs from a recording."""
