"""Jobs that combine analysis and training."""
