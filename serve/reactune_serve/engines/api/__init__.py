"""The OpenAI-compatible API that Reactune puts in front of the embedded engine and llama.cpp."""
