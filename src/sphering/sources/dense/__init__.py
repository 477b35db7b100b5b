"""Rows that the host reads by position: blocked, threaded passes."""
