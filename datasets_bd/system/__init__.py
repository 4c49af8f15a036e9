"""File, thread, progress and garbage-collection utilities. They import nothing else of bdsweep."""
