"""A run's finished cells, grouped into candidates, comparisons and searches."""
