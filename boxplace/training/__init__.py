"""Trains the box-conditioned inpainting model."""
