"""Fixed datasets in which one factor of a new vehicle varies, to test detectors on."""
