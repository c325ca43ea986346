"""Lists of photos and of splits, as people and their tools write them."""
