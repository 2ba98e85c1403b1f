"""The one adversarial trainer: a cycle between a source and a target stain."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.engines import Trainer
from torch import nn
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.training.losses import NucleiLoss, TypeLoss
from stainseg_monai.training.processes import Losses
from stainseg_monai.training.supervised import prepare_labels
from stainseg_monai.training.trainer import BudgetedTrainer

Batch = Mapping[str, Mapping[str, torch.Tensor]]


def _least_squares(scales: list[torch.Tensor], wanted: float) -> torch.Tensor:
    return torch.stack([(logits - wanted).square().mean() for logits in scales]).sum()


def _telling_apart(judge: nn.Module, real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    scales = judge(torch.cat([real, fake]))
    on_real, on_fake = [logits[: len(real)] for logits in scales], [logits[len(real) :] for logits in scales]
    return (_least_squares(on_real, 1.0) + _least_squares(on_fake, 0.0)) / 2


def _decode(generator: EncoderDecoders, name: str, images: torch.Tensor, features: list, rows: slice) -> torch.Tensor:
    return generator.decoders[name](images[rows], [level[rows] for level in features])


class AdversarialTrainer(BudgetedTrainer):
    """Trains two generators and two discriminators on batches of `source` and `target` crops.

    A batch may also hold `labelled` crops, which train the nuclei branch alone. The nuclei loss applies to every crop
    that has labels, in either domain, and to a source crop's restained version. Only `to_target` learns types.

    Args:
        to_target: the generator from the source's stain to the target's.
        to_source: the generator for the way back.
        discriminators: `source` and `target`.
        generator_optimizer: of both generators' parameters.
        discriminator_optimizer: of both discriminators' parameters.
        weights: of the losses `to_target` and `to_source` (adversarial), `cycle`, `nuclei` and `restore`. The last is
            not in the paper: it asks for a target crop back from its `restyled` copy, which teaches the stain much
            sooner than the cycle alone.
        nuclei_loss: `NucleiLoss()` by default.
        type_loss: `TypeLoss()` by default. It is weighted as `nuclei` is.
        common: the arguments of `BudgetedTrainer`.
    """

    def __init__(
        self,
        to_target: EncoderDecoders,
        to_source: EncoderDecoders,
        discriminators: nn.ModuleDict,
        generator_optimizer: Optimizer,
        discriminator_optimizer: Optimizer,
        weights: Mapping[str, float],
        nuclei_loss: nn.Module | None = None,
        type_loss: nn.Module | None = None,
        **common: Any,
    ) -> None:
        needed = {"to_target", "to_source", "cycle", *({"nuclei"} & set(to_target.decoders))}
        if not needed <= set(weights) <= needed | {"nuclei", "restore"}:
            raise StainsegError(
                f"loss_weights names {', '.join(weights)}; give {', '.join(sorted(needed))}, and perhaps restore"
            )
        self.to_target, self.to_source, self.discriminators = to_target, to_source, discriminators
        self.nuclei_loss, self.type_loss, self.weights = nuclei_loss or NucleiLoss(), type_loss or TypeLoss(), weights
        super().__init__(
            networks={"to_target": to_target, "to_source": to_source, "discriminators": discriminators},
            optimizers={"generators": generator_optimizer, "discriminators": discriminator_optimizer},
            **common,
        )

    def check_data(self) -> None:
        prepare_labels(self.loader, self.to_target)
        for dataset in self.loader.datasets.values():
            dataset[0]  # raises if it offers no crop

    def _iteration(self, engine: Trainer, batch: Batch) -> dict[str, float]:  # type: ignore[override]
        for network in self.networks.values():
            network.train()
        real = {domain: self.on_device(batch[domain]["image"]) for domain in ("source", "target")}
        fake: dict[str, torch.Tensor] = {}

        def generator_losses() -> Losses:
            translated, cycled, losses = self._translate(batch, real)
            for domain in real:
                fake[domain] = translated[domain].detach()
                fooled = _least_squares(self.discriminators[domain](translated[domain]), 1.0)
                losses[f"adversarial_to_{domain}"] = self.weights[f"to_{domain}"] * fooled
                losses[f"cycle_{domain}"] = self.weights["cycle"] * l1_loss(cycled[domain], real[domain])
            return losses

        def discriminator_losses() -> Losses:
            judges = self.discriminators.items()
            return {
                f"discriminator_{domain}": _telling_apart(judge, real[domain], fake[domain]) for domain, judge in judges
            }

        self.discriminators.requires_grad_(False)
        reported = self.descend("generators", generator_losses)
        if self.anchor:
            self.anchor.pull(self.optimizers["generators"].param_groups[0]["lr"])
        self.discriminators.requires_grad_(True)
        return reported | self.descend("discriminators", discriminator_losses)

    def _translate(self, batch: Batch, real: dict[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], ...]:
        """Both domains' fake and cycled images, and the losses on nuclei, on types and on restoring."""
        everything, has_nuclei = slice(None), "nuclei" in self.to_target.decoders
        target_features = self.to_source.encode(real["target"])
        fake_source = _decode(self.to_source, "stain", real["target"], target_features, everything)

        # One pass for all that this generator sees, so that its batch norm learns one set of statistics.
        streams = ["labelled", "source"] if has_nuclei and "labelled" in batch else ["source"]
        with_labels = self.on_device(torch.cat([batch[name]["image"] for name in streams]))
        restyled = self.on_device(batch["target"]["restyled"]) if self.weights.get("restore") else real["target"][:0]
        images = self.on_device(torch.cat([with_labels, fake_source, restyled]))
        features = self.to_target.encode(images)
        sizes = [len(real["source"]), len(fake_source), len(restyled)]
        restained = _decode(self.to_target, "stain", images, features, slice(-sum(sizes), None))
        fake_target, cycled_target, restored = restained.split(sizes)

        fake_features = self.to_source.encode(fake_target)
        cycled_source = _decode(self.to_source, "stain", fake_target, fake_features, everything)

        losses = {"restore": self.weights["restore"] * l1_loss(restored, real["target"])} if len(restored) else {}
        if has_nuclei:
            both = [torch.cat(pair) for pair in zip(fake_features, target_features, strict=True)]
            maps = {
                "source": (_decode(self.to_target, "nuclei", images, features, slice(len(with_labels))), streams),
                "target": (_decode(self.to_source, "nuclei", restained, both, everything), ["source", "target"]),
            }
            for domain, (predicted, names) in maps.items():
                wanted = torch.cat([batch[name]["label"] for name in names]).to(self.state.device)
                for name, term in self.nuclei_loss(predicted, wanted).items():
                    losses[f"{name}_{domain}"] = self.weights["nuclei"] * term
            types = torch.cat([batch[name]["types"] for name in streams]).to(self.state.device)
            starting_maps = self.anchor.starting_maps(with_labels) if self.anchor else None
            for name, term in self.type_loss(maps["source"][0], types, starting_maps).items():
                losses[name] = self.weights["nuclei"] * term
        return (
            {"source": fake_source, "target": fake_target},
            {"source": cycled_source, "target": cycled_target},
            losses,
        )
