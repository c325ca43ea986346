"""The protocol: scores on fixed tasks, and their statistics."""
