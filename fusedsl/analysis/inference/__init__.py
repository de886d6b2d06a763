"""Dtypes, symbolic sizes and small contents. Each dialect brings a table of its ops."""
