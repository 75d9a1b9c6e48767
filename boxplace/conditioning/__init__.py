"""What the model is shown: crops, masks and box maps."""
