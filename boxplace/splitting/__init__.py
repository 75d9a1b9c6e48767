"""Splits a picture into a background and whole objects, with a layer model."""
