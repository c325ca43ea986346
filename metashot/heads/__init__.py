"""Classifiers of features that have nothing to train, one to a file."""
