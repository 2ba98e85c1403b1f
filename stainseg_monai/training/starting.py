"""The model that a run starts from, and what the trained model keeps of it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import nn

from stainseg_monai.core.bundle import SHIPPED, Bundle, is_shipped
from stainseg_monai.core.bundle_files import with_network
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.model_spec import TYPE_PREFIX, ModelSpec, type_channels
from stainseg_monai.networks import build_network
from stainseg_monai.networks.imagenet import load_imagenet
from stainseg_monai.networks.loading import read_weights
from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.training.data.classes import checked_types, choose_types
from stainseg_monai.training.run_folder import RunFolder

KEPT_SETTINGS = ("mpp", "thresholds", "standardization")
TYPE_HEAD = "decoders.nuclei.types."
_TYPE_LOGITS = f"{TYPE_HEAD}1."
_UNTUNED_THRESHOLDS = {"foreground": 0.5, "centre": 0.25}  # a shipped model's own suit its weights alone
_OWN_LICENCE = "that of the training data"


class StartingModel:
    """Settles what a run begins with. The trained model keeps its spacing, thresholds, standardization and types.

    A resumed run takes these from its own folder, so it goes on even if a shipped model has changed since.

    Args:
        bundle: the bundle whose config runs. It gives these facts when training starts from random weights.
        init: the model to take weights from, as `--model` names it, or None.
        folder: the run's folder.
    """

    def __init__(self, bundle: Bundle, init: str | Bundle | None, folder: RunFolder) -> None:
        self._bundle, self._folder, self._given = bundle, folder, init
        self.init = Bundle.find(init if isinstance(init, Bundle) else str(init)) if init else None
        if self.init and self.init.root.resolve() == folder.path.resolve():
            raise StainsegError(
                f"{folder.path}: is the model to start from, so it cannot be replaced; name a new folder"
            )
        self.is_resumed = folder.bundle is not None
        self._basis = folder.bundle or self.init or bundle

    @property
    def identity(self) -> str | None:
        """The same for the same starting model, wherever it lies."""
        if self.init is None:
            return None
        is_named = isinstance(self._given, str) and is_shipped(self._given)
        return self.init.provenance["name"] if is_named else self.init.checksum

    @property
    def settings(self) -> dict[str, Any]:
        """What the trained bundle's metadata takes over; None stands for an absent setting."""
        kept = {name: self._basis.settings.get(name) for name in KEPT_SETTINGS}
        if not (self.init or self.is_resumed):
            kept["thresholds"] = self._basis.settings["thresholds"] | _UNTUNED_THRESHOLDS
        # A generator has to restain the pixels as they were scanned.
        return kept | ({"standardization": None} if self._bundle.spec.restains else {})

    @property
    def standardization(self) -> str | None:
        return self.settings["standardization"]

    @property
    def mpp(self) -> float:
        return self._basis.settings["mpp"]

    @property
    def provenance(self) -> dict[str, str]:
        return self._folder.bundle.provenance if self._folder.bundle else inherited_provenance(self.init)

    @cached_property
    def types(self) -> tuple[str, ...]:
        """Those of the starting weights."""
        return self.init.spec.types if self.init else ()

    def architecture(
        self, configured: Mapping[str, Any], classes: Sequence[str] = (), types: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """The network to train.

        Args:
            configured: the config's `architecture`. If it is the bundle's own, the start gives the sizes: all of them
                if it is the same kind of network, and otherwise the widths.
            classes: the class names in the training labels.
            types: the types to learn. By default they follow from `classes` and the starting model's types.
        """
        if self._folder.bundle:
            return self._folder.bundle.architecture
        if self.init and configured == self._bundle.architecture:
            given = self.init.architecture
            if given["name"] == configured["name"]:
                configured = given
            elif "widths" in given:
                configured = {**configured, "widths": given["widths"]}
        if "nuclei" not in configured.get("decoders", ["nuclei"]):
            types = []
        chosen = choose_types(classes, self.types) if types is None else checked_types(list(map(str, types)))
        return without_types(configured) | ({"types": chosen} if chosen else {})

    def spec(self, architecture: Mapping[str, Any], network: EncoderDecoders) -> ModelSpec:
        """The facts of the model in training, for the transforms that feed it and decode its output."""
        metadata = described(self._bundle, architecture, network.channel_names, self.settings)
        return ModelSpec.from_metadata(metadata, architecture)

    def network(
        self,
        architecture: Mapping[str, Any],
        keep_stain: bool | str = False,
        imagenet: Mapping[str, str] | None = None,
    ) -> nn.Module:
        """Build the network with its starting weights. A resumed run gets its weights from the checkpoint instead.

        Args:
            architecture: the network's class `name` and its arguments.
            keep_stain: whether to go on from the start's restaining, or the name of another generator to go on from.
            imagenet: the names of ImageNet weights, as for `load_imagenet`.
        """
        network: Any = build_network(architecture)
        if not self.is_resumed:
            if imagenet:
                load_imagenet(network, **imagenet)
            if self.init:
                take_weights(network, self.init, bool(keep_stain))
            if isinstance(keep_stain, str):
                _take_stain_decoder(network, Bundle.find(keep_stain))
        return network


def types_of(network: EncoderDecoders) -> list[str]:
    names = network.channel_names
    return [names[channel].removeprefix(TYPE_PREFIX) for channel in type_channels(names)]


def without_types(architecture: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in architecture.items() if name != "types"}


def described(
    source: Bundle, architecture: Mapping[str, Any], channels: Sequence[str], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """The metadata of `source`, made to fit this network. A setting of None is taken out."""
    metadata = with_network(source.metadata, architecture, channels)
    metadata["stainseg"] = {
        key: value for key, value in (metadata["stainseg"] | dict(settings)).items() if value is not None
    }
    return metadata


def inherited_provenance(init: Bundle | None) -> dict[str, str]:
    """A trained model's `licence` and `started_from`. A user's model goes by its checksum, never its folder."""
    if init is None:
        return {"licence": _OWN_LICENCE, "started_from": "no weights that saw nuclei labels"}
    name, licence = init.provenance["name"], init.provenance["licence"]
    return {
        "licence": licence if licence.startswith(_OWN_LICENCE) else f"{_OWN_LICENCE}, and {licence}",
        "started_from": name if name in SHIPPED else f"the weights {init.checksum[:8]}",
    }


def shared_weights(network: EncoderDecoders, bundle: Bundle, keep_stain: bool = False) -> dict[str, Any]:
    """The tensors of `bundle` that do the same job in `network`.

    The last stain layer is left out unless `keep_stain`, so that a generator starts as the identity and not on the way
    to another run's reference. The last type layer is left out unless both have the same types.
    """
    own, same_types = network.state_dict(), tuple(types_of(network)) == bundle.spec.types
    return {
        name: tensor
        for name, tensor in read_weights(bundle.weights).items()
        if name in own and own[name].shape == tensor.shape
        if (keep_stain or ".stain.head." not in name) and (same_types or not name.startswith(_TYPE_LOGITS))
    }


def _take_stain_decoder(network: EncoderDecoders, bundle: Bundle) -> None:
    shared = {name: tensor for name, tensor in shared_weights(network, bundle, True).items() if ".stain." in name}
    if "decoders.stain.head.weight" not in shared:
        raise StainsegError(f"{bundle.weights}: has no stain decoder of this network's widths; change keep_stain")
    network.load_state_dict(shared, strict=False)


def take_weights(network: EncoderDecoders, bundle: Bundle, keep_stain: bool = False) -> EncoderDecoders:
    """Give `network` the parts that it shares with the network of `bundle`, which must include its encoder."""
    shared = shared_weights(network, bundle, keep_stain)
    if any(name.startswith("encoder.") and name not in shared for name in network.state_dict()):
        raise StainsegError(f"{bundle.weights}: its encoder is not this network's; use --init none or other weights")
    network.load_state_dict(shared, strict=False)
    return network
