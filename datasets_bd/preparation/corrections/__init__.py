"""Store the user's label corrections, and match them to a dataset's images."""
