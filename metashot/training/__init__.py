"""From a preset to a finished run: the loop, its two jobs, the optimisers and the devices."""
