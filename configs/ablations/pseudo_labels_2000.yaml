# For `train 3sgan`: keep up to 2000 model-labelled patches.
pseudo_labels: {limit: 2000}
