"""Turning a checked rule into the networkx graph that the search looks for."""
