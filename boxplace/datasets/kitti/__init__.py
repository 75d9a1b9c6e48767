"""Reads KITTI object folders into the index."""
