"""Classifiers on features, with nothing to train. One file each; `metashot.methods` loads them all."""
