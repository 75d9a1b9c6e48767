"""Measures what was painted."""
