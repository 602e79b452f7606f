"""A run of `deferkit train`: its identity, its folder and its record."""
