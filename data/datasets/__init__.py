"""The data sets that have names, and the readers of their own file forms."""
