"""Outlines, label maps and regions, as other software saves them."""
