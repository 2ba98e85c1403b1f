"""Whole images and slides, from pixels to output files."""
