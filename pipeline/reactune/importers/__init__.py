"""Logs in, trajectories out.

`sources` finds the records. One that holds a whole run is read by a module of `forms`. Exchanges
and `traces` are rebuilt into runs by `reactune.traffic`. `shapes` reads each provider's messages.
"""
