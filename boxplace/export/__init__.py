"""Turns a store into a dataset that trainers load."""
