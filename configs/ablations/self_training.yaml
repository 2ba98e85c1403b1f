# For `train 3sgan`: a U-Net learns from all of its own labels, with no restaining and no selection.
teacher: {model: fast}
student: null
pseudo_labels: {rule: all}
