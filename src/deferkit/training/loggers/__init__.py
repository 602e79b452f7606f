"""Where a run's figures go as it trains: the `logger` group."""
