"""Stain estimation and colour maps."""
