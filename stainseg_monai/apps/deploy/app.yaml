%YAML 1.2
---
application:
  title: stainseg - stain normalization and nuclei segmentation for DICOM slides
  version: 0.4.0
  input-formats: [file]
  output-formats: [file]

# A GPU is used if there is one, but none is asked for. Each core that the container may use adds a worker.
resources:
  cpu: 2
  memory: 4Gi
