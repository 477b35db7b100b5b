"""Rows on a GPU: passes in the array API, whose small results come to the host."""
