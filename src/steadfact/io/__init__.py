"""File readers, the result format and CSV export."""
