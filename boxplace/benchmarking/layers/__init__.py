"""`boxplace benchmark layers`."""
