"""From a user's photos to rows: reading, caching, and finding copies."""
