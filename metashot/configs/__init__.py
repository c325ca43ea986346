"""Typed settings, and the presets that name them. Nothing here imports TensorFlow."""
