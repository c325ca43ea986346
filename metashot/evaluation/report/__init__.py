"""The page of `evaluate --report`, which shows where a figure's mistakes come from."""
