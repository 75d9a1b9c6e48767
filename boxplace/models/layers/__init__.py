"""The layer model of Damaraju et al. (CObL). In this package the nearest object comes first and the background last."""
