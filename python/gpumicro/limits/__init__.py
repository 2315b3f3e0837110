"""Physical limits, as pure functions."""
