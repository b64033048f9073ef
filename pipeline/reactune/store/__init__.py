"""Reading users' files and keeping our own."""
