"""What the maintainers run: the queue of long runs, the page generators, and the packing of trained models."""
