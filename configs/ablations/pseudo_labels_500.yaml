# For `train 3sgan`: keep up to 500 model-labelled patches.
pseudo_labels: {limit: 500}
