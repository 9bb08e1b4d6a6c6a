"""What every other layer may use: settings, optional imports and private parts of torch."""
