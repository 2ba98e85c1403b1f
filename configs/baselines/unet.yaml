# For `train fast`: a plain U-Net, which the fast network is.
architecture: {name: FastNet}
