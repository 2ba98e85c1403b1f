"""3SGAN from end to end: teacher, selection, student, and distillation into the fast network."""
