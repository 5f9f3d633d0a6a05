"""Running encoders: devices, batches, workers and clusters."""
