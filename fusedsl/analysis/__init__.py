"""Questions about a body that no rule is needed to ask. Nothing here changes the graph."""
