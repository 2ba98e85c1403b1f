bundle_root: .
dataset_dir: null          # a folder with images/ and labels/, a manifest, or a list of those
output_dir: trained_{{ name.removeprefix("stainseg_") }}  # becomes a bundle; the same command resumes a run in it
{% include "training/parts/pixel_size.yaml" %}
init: null                 # start from a shipped model or a bundle's folder
retention: 10              # how strongly the weights are drawn back to init's, against forgetting; 0 is not at all, .inf freezes
keep_last: false           # keep the last weights, and not the best on validation
classes: null              # new names for the labels' classes, as in 1=immune,2=epithelial, or a file of them
types: null                # the types to learn; if null, init's, or the labels' classes if any is new to it
pseudo_labels: null        # a folder that `stainseg pseudolabel` wrote
pseudo_share: 0.6          # their part in training
validation_share: 0.1      # of the patients
test_share: 0.0
shares: null               # each set's part in training, by folder name; equal if null
