"""The rule that ranks cells, and the names of cells and candidates."""
