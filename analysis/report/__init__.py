"""Build the report's blocks, and write them as an HTML page, figures and tables."""
