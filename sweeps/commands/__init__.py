"""The commands, as typed functions."""
