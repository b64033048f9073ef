"""The agent loop, with its policies, budgets, checkers and escalation rules."""
