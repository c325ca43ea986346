"""Class folders and split folders."""
