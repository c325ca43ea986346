"""From the support's rows to a classifier: its head, its assessment and its rejection."""
