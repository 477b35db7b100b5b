"""Figures that judge a fit."""
