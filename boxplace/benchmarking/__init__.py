"""The paper's benchmark, the nightly one, and whether the data helps a model."""
