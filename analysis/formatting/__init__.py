"""Format results as English text, HTML tables and CSV fields."""
