"""Keras layers and models. They know no files, losses or flags."""
