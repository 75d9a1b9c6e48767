"""Scores a detector's results on a suite."""
