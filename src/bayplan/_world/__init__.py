"""A cluster in memory."""
