"""Tidying a graph with no rules: only what the analyses prove is changed."""
