"""Reads the nuScenes table format into the index."""
