"""Derived data that is cached by content: instance masks and training crops."""
