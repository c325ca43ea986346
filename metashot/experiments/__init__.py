"""Tables of many results: `reproduce`, `benchmark` and `compare`."""
