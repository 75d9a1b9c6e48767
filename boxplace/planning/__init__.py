"""Where vehicles go and which way they face."""
