"""Makes scenes as layers, by the data recipe of Damaraju et al. (CObL), for a layer model to learn from."""
