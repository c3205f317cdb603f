"""An attempt's life, and why it failed, as pure functions."""
