import json
import shutil

import pytest
import torch

from stainseg_monai.core.bundle import Bundle, with_channels


@pytest.fixture(scope="session")
def bundle_of(tmp_path_factory):
    """Make a bundle for a network, whose halo and stride then follow from its architecture."""

    def write(network, architecture):
        from stainseg_monai.networks.export import to_onnx

        shipped, root = Bundle.shipped("fast"), tmp_path_factory.mktemp("bundle")
        shutil.copytree(shipped.root / "configs", root / "configs")
        (root / "models").mkdir()
        torch.save(network.state_dict(), root / "models" / "model.pt")
        metadata = with_channels(shipped.metadata, network.channel_names)
        kept = {name: shipped.settings[name] for name in ("format", "mpp", "thresholds")}
        metadata["stainseg"] = {**kept, "architecture": architecture, "weights": {}}
        (root / "configs" / "metadata.json").write_text(json.dumps(metadata))
        Bundle(root).onnx.write_bytes(to_onnx(network))
        return root

    return write
