"""Checking fusions by running the model before and after."""
