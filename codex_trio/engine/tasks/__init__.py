"""The work that a turn can do."""
