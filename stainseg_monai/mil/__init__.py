"""Multiple-instance classifiers of slides, and the study of a normalizer between centres."""
