"""What an agent can call: functions, HTTP endpoints, MCP servers, a person and its own sub-runs."""
