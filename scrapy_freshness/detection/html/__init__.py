"""Reads a web page: tree -> outline of boxes -> zones -> content."""
