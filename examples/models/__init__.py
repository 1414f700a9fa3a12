"""The models and the data that several examples share."""
