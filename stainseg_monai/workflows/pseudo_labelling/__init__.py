"""Have a trained model label unlabelled tissue, and choose which of its labels to learn from."""
