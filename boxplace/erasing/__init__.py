"""Takes a labelled vehicle out of every picture and point cloud."""
