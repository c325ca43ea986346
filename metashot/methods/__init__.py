"""The methods that learn, one to a file, and the base classes of their families."""
