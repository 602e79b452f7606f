"""Where a run's metrics go as it trains: the `logger` group."""
