"""Finding, following, cropping and storing faces."""
