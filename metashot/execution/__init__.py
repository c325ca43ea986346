"""Where and how work runs: the devices, the plan, and what fits in memory."""
