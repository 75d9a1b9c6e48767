"""Draws meshes with pyrender, and repaints the result."""
