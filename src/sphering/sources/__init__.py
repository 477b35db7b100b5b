"""Rows of any kind, checked, behind a few passes."""
