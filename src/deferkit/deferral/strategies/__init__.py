"""Ways to choose which cases to ask about: the `active` group."""
