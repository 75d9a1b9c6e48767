"""Real vehicles, cut from the user's own data."""
