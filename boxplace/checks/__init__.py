"""Checks of single edits, and the gate on a whole store."""
