"""Using a trained model. To run an export, it imports no DVC, Zarr or matplotlib."""
