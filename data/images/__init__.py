"""Image data sets: every file form is decoded once into a cache, and read from there."""
