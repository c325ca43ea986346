"""All about a stored run: its checkpoint, its folder, its data, and what can be restored from it."""
