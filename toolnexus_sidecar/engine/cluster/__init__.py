"""Being alone or being a replica: one interface in `base`, and its two implementations."""
