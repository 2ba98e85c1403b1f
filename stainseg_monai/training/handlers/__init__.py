"""What a trainer does between steps: checkpoints, logs and the trained bundle."""
