"""Torch modules, their samplers and their folders on disk."""
