"""One shard from start to end."""
