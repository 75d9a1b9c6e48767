"""Pictures of a store for people to look at."""
