"""Scores for segmentation and for colour."""
