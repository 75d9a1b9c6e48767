"""The types that planning, generators, labels and the store share."""
