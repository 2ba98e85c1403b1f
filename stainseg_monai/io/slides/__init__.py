"""Readers for images and whole slides."""
