# For `train fast`: the teacher's network without its stain branch.
architecture: {name: AttCycle, decoders: [nuclei]}
