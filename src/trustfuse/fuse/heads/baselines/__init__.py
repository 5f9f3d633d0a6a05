"""The published methods that GMF, AEMRL and `trust` are compared with, one a file."""
