"""Validated configuration: sweep files, command-line overrides and the built-in sweeps."""
