"""Makes a vehicle belong in a picture: its light, sharpness, noise and shadow."""
