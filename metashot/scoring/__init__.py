"""Runs any predictor on fixed tasks, for validation and for testing."""
