"""The run directory: its cells, tables, splits, winner and lease."""
