"""Paginated lists as sequences of rows: finding the rows, aligning, choosing pages, rebuilding."""
