"""All about a stored run: its checkpoint, its folder, and what can be restored from it."""
