"""Finding where rules match. Nothing here changes a graph."""
