"""What the engine knows of graphs and op sets, whatever their file format."""
