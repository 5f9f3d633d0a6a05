"""Training a head: batches, the loop, the search for options, and the settings."""
