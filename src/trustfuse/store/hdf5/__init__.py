"""The whole feature cache as one HDF5 file."""
