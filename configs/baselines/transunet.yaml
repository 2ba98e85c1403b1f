# For `train fast`: the student's network without its stain branch.
architecture: {name: TransCycle, decoders: [nuclei]}
