"""The one adversarial trainer: a cycle between a source and a target stain."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.engines import Trainer
from torch import nn
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.training.losses import NucleiLoss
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
    """Batches hold `source` and `target` crops, and may hold `labelled` ones that train the nuclei branch alone.

    `weights` has `to_target` and `to_source` (adversarial), `cycle`, `nuclei` and `restore`. The nuclei loss applies to
    every crop that has labels, in either domain, and to a source crop's restained version. `restore` is not in the
    paper: it asks for a target crop back from its `restyled` copy, which teaches the stain much sooner than the
    cycle alone.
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
        **common: Any,
    ) -> None:
        self.to_target, self.to_source, self.discriminators = to_target, to_source, discriminators
        self.nuclei_loss, self.weights = nuclei_loss or NucleiLoss(), weights
        super().__init__(
            networks={"to_target": to_target, "to_source": to_source, "discriminators": discriminators},
            optimizers={"generators": generator_optimizer, "discriminators": discriminator_optimizer},
            **common,
        )

    def _iteration(self, engine: Trainer, batch: Batch) -> dict[str, float]:  # type: ignore[override]
        for network in self.networks.values():
            network.train()
        real = {domain: self.on_device(batch[domain]["image"]) for domain in ("source", "target")}

        self.discriminators.requires_grad_(False)
        with self.autocast():
            fake, cycled, losses = self._translate(batch, real)
            for domain in real:
                fooled = _least_squares(self.discriminators[domain](fake[domain]), 1.0)
                losses[f"adversarial_to_{domain}"] = self.weights[f"to_{domain}"] * fooled
                losses[f"cycle_{domain}"] = self.weights["cycle"] * l1_loss(cycled[domain], real[domain])
        reported = self.descend(self.optimizers["generators"], losses)

        self.discriminators.requires_grad_(True)
        with self.autocast():
            losses = {
                f"discriminator_{domain}": _telling_apart(judge, real[domain], fake[domain].detach())
                for domain, judge in self.discriminators.items()
            }
        return reported | self.descend(self.optimizers["discriminators"], losses)

    def _translate(self, batch: Batch, real: dict[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], ...]:
        """Both domains' fake and cycled images, and the nuclei losses."""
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
        return (
            {"source": fake_source, "target": fake_target},
            {"source": cycled_source, "target": cycled_target},
            losses,
        )
