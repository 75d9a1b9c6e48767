"""The ways to paint a vehicle."""
