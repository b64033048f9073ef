"""Runs a teacher on tasks and stores every run."""
