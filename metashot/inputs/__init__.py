"""From flags, settings and stored runs to what a model takes: its data, and its backbone."""
