# For `train 3sgan`: keep up to 5000 model-labelled patches.
pseudo_labels: {limit: 5000}
