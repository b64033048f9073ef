"""Recommends a base model, or tries several and keeps the cheapest that passes."""
