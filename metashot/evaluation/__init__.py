"""From a run or a head to a result: what is scored on what, its figures, and its caveats."""
