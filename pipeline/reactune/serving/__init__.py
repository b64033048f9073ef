"""Serves a student: its servers, the gateway in front of them, and jobs over HTTP."""
