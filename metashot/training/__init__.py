"""The one meta-training loop, its optimiser, and run folders."""
