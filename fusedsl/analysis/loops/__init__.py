"""Loops, each seen in one form whether the file has a frame or an op with two functions."""
