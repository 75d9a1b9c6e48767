"""Trains the inpainter and the layer model, in one loop."""
