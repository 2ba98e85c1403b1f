# For `train 3sgan`: select patches by the paper's rule, read literally.
pseudo_labels: {rule: paper}
