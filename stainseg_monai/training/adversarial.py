"""The one adversarial trainer: a cycle between a source and a target stain."""

from collections.abc import Callable, Mapping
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

Crops = Mapping[str, torch.Tensor]
Batch = Mapping[str, Crops]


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
        cycle_every: the whole cycle, which costs about three supervised steps, is trained in one of this many steps.
            The others train `to_target` alone, on the labelled crops.
        restore_every: of those other steps, one in this many also has the restoring loss.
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
        cycle_every: int = 1,
        restore_every: int = 1,
        **common: Any,
    ) -> None:
        if not all(isinstance(period, int) and period > 0 for period in (cycle_every, restore_every)):
            raise StainsegError("cycle_every and restore_every count steps; give whole numbers from 1")
        self.cycle_every, self.restore_every = cycle_every, restore_every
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
        self.enter_training_mode()
        step = self.state.iteration - 1
        is_labelled = "nuclei" in self.to_target.decoders and "labelled" in batch
        restores = bool(self.weights.get("restore")) and step % self.restore_every == 0
        if step % self.cycle_every and (is_labelled or restores):
            return self._train_generators(lambda: self._supervised_losses(batch, is_labelled, restores))
        return self._train_cycle(batch)

    def _train_generators(self, compute_losses: Callable[[], Losses]) -> dict[str, float]:
        reported = self.descend("generators", compute_losses)
        if self.anchor:
            self.anchor.pull(self.optimizers["generators"].param_groups[0]["lr"])
        return reported

    def _train_cycle(self, batch: Batch) -> dict[str, float]:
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
        reported = self._train_generators(generator_losses)
        self.discriminators.requires_grad_(True)
        return reported | self.descend("discriminators", discriminator_losses)

    def _supervised_losses(self, batch: Batch, is_labelled: bool, restores: bool) -> Losses:
        parts = [batch["labelled"]["image"]] if is_labelled else []
        count = sum(map(len, parts))
        images = self.on_device(torch.cat(parts + ([batch["target"]["restyled"]] if restores else [])))
        features = self.to_target.encode(images)
        losses: Losses = {}
        if is_labelled:
            maps = _decode(self.to_target, "nuclei", images, features, slice(count))
            losses |= self._losses_on_nuclei(maps, [batch["labelled"]], "source")
            losses |= self._losses_on_types(maps, [batch["labelled"]], images[:count])
        if restores:
            restored = _decode(self.to_target, "stain", images, features, slice(count, None))
            losses["restore"] = self.weights["restore"] * l1_loss(restored, self.on_device(batch["target"]["image"]))
        return losses

    def _translate(self, batch: Batch, real: dict[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], ...]:
        """Both domains' fake and cycled images, and the losses on nuclei, on types and on restoring."""
        everything, has_nuclei = slice(None), "nuclei" in self.to_target.decoders
        target_features = self.to_source.encode(real["target"])
        fake_source = _decode(self.to_source, "stain", real["target"], target_features, everything)

        # One pass for all that this generator sees, so that its batch norm learns one set of statistics.
        streams = [batch["labelled"], batch["source"]] if has_nuclei and "labelled" in batch else [batch["source"]]
        with_labels = self.on_device(torch.cat([crops["image"] for crops in streams]))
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
            maps = _decode(self.to_target, "nuclei", images, features, slice(len(with_labels)))
            reverse_maps = _decode(self.to_source, "nuclei", restained, both, everything)
            losses |= self._losses_on_nuclei(maps, streams, "source")
            losses |= self._losses_on_nuclei(reverse_maps, [batch["source"], batch["target"]], "target")
            losses |= self._losses_on_types(maps, streams, with_labels)
        return (
            {"source": fake_source, "target": fake_target},
            {"source": cycled_source, "target": cycled_target},
            losses,
        )

    def _losses_on_nuclei(self, maps: torch.Tensor, streams: list[Crops], domain: str) -> Losses:
        wanted = torch.cat([crops["label"] for crops in streams]).to(self.state.device)
        terms = self.nuclei_loss(maps, wanted)
        return {f"{name}_{domain}": self.weights["nuclei"] * term for name, term in terms.items()}

    def _losses_on_types(self, maps: torch.Tensor, streams: list[Crops], images: torch.Tensor) -> Losses:
        types = torch.cat([crops["types"] for crops in streams]).to(self.state.device)
        terms = self.type_loss(maps, types, self.anchor.starting_maps(images) if self.anchor else None)
        return {name: self.weights["nuclei"] * term for name, term in terms.items()}
