"""Reads users' files, and writes Reactune's own."""
