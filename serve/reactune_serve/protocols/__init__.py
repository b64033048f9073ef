"""Requests and replies of the OpenAI APIs, for the gateway and for every client."""
