"""Records that hold a whole run.

A form is a module with `NAME`, `matches(record)` and `conversations(record)`, which gives each run
in the record as OpenAI chat messages. The first form here that matches reads the record.
"""

from reactune.importers.forms import alpaca, chat, langchain_verbose, react_text, sharegpt

FORMS = (sharegpt, chat, alpaca, langchain_verbose, react_text)
