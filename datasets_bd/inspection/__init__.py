"""Describe prepared datasets, compare them, and retrieve their images."""
