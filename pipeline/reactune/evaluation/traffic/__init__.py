"""Evidence on a student that needs no tasks: it comes from the gateway's recording.

- `reading` follows the recording, and `contents` reads back what was said in a conversation.
- `opinions` asks the judge, and stores its verdicts.
- `sample` says which of a person's labels are a random sample.
- `shadow` chooses thresholds from shadow traffic.
- `canary` compares a canary's two sides, and `alarms` finds a sudden fall or a drift.
"""
