"""Helpers that every package uses: errors, progress, safe writes, locks, keys and URLs."""
