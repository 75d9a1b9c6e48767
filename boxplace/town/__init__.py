"""A procedural dataset in nuScenes format, with exact truth."""
