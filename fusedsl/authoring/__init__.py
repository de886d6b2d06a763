"""Help with writing rules: explaining misses, listing scopes, and drafting from an example."""
