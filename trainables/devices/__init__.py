"""Device selection, precision and GPU discovery."""
