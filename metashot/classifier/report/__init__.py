"""Labelling many photos, and saying what was found: in words, as a CSV file and as a page."""
