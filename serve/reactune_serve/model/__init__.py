"""The model folder, which training writes and serving reads, and its chat template."""
