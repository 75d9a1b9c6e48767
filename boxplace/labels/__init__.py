"""The annotations of an edited frame."""
