"""Event listeners that display a command's progress in a terminal, a notebook or TensorBoard."""
