"""`boxplace benchmark speed`: each module measures some rows of its table."""
