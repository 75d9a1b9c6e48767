"""Source datasets as frames, with their index, drivable area and ground."""
