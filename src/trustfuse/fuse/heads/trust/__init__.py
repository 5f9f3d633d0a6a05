"""`trust`, the default head."""
