"""The types and small helpers that every other package uses. A run is a `Trajectory`."""
