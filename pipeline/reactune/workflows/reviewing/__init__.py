"""The review page's server. The page itself is in `reporting/review`.

- `launch` starts the server, and `api` holds its routes.
- `session` does what the person asks for.
- `conversations` and `pairs` hold what can be shown, and choose what comes next.
"""
