"""The patch format: parsing, checking against the disk, writing, and diffs."""
