"""Frozen networks that turn images into features: our own pre-trained ones, and public ones."""
