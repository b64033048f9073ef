"""The gateway: records an agent's traffic, and serves it from the teacher or a student."""
