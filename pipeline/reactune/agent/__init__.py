"""The agent loop, its tools and its model client."""
