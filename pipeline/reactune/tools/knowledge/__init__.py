"""A folder of documents that an agent can search, by words and by meaning."""
