"""Definitions of models, recipes, cells, results and events. Imports no torch."""
