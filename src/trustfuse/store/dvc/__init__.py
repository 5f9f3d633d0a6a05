"""The cache's use of DVC and git: pointers, remotes and repair."""
