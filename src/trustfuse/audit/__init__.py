"""Finding what is wrong with labelled rows."""
