"""The Zarr format that holds a run's output."""
