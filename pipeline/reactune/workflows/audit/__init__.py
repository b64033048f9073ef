"""Says what a student could take of an application's traffic, before anything is trained."""
