"""Expand a sweep into cells, and estimate each cell's cost and resource allocation."""
