"""Import the App SDK by itself."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def import_sdk_alone() -> None:
    """The SDK lives inside the package `monai`, so importing it loads all of MONAI and PyTorch.

    That takes seconds and 0.4 GB, and on a CPU neither is used. The SDK needs PyTorch only for its TorchScript models.
    Both can still be imported afterwards.
    """
    stand_ins = {"monai": module_from_spec(find_spec("monai")), "torch": None}  # type: ignore[arg-type]
    absent = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(absent)  # type: ignore[arg-type]
    try:
        import_module("monai.deploy.core")
    finally:
        for name in absent:
            del sys.modules[name]
