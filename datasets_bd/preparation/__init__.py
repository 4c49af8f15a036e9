"""Build a dataset from its sources, and repair or migrate an existing build."""
