"""Poses, boxes, cameras and rays."""
