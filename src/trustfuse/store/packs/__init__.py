"""Packs: the immutable Zarr groups that hold the features."""
