"""The tools that an agent can call: functions, HTTP, MCP, a person and its own sub-runs."""
