"""Rebuilds whole runs from single recorded requests and replies, without needing a session id.

`rebuild_runs` calls the other modules in this order:

records    Reads the exchanges, and the outcomes that were reported for them. `references` writes
           out the history that a request left on the server. `sharing` makes repeats one object,
           and `growing` saves parsing them again.
linking    Finds the earlier exchange that each request continues. `matching` picks among the
           candidates, and `graph` has the nodes and links that result. `index` and `storage` keep
           most of the graph on the disk, in the form that `packing` gives it.
retries    Sets aside the replies that no client used, and reads the runs off the graph.
framing    Tells each run's question from its client's fixed prompt.
assembly   Builds the trajectory of one run. `histories` completes it if steps were not logged.

A *client* is the agent program that sent the requests.
"""
