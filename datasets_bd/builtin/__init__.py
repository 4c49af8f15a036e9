"""Download the built-in datasets, or generate synthetic substitutes for them."""
