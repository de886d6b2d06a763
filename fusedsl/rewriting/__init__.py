"""From matches to a changed graph: safety, overlaps, replacements and the driver."""
