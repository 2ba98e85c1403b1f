mpp: null                  # µm per pixel, for every image that has none in a manifest
default_mpp: null          # the same, but only for images whose file records none
minutes: null              # a limit on wall-clock time; the schedule shrinks to fit
model_name: null           # the trained model's name in reports; if null, `trained-` and the start of its checksum
