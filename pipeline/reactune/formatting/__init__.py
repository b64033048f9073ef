"""Writes runs as chat examples, for our own trainer or for another one."""
