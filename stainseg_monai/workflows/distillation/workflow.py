"""Run a recipe from end to end. A finished labeller is kept, so the same command resumes after it."""

import json
import logging
import operator
from dataclasses import asdict
from pathlib import Path

import torch

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.model_spec import ModelSpec
from stainseg_monai.core.ownership import Guard
from stainseg_monai.networks.export import to_onnx
from stainseg_monai.networks.imagenet import download_weights
from stainseg_monai.networks.labeller import Labeller
from stainseg_monai.networks.loading import load_network, read_weights
from stainseg_monai.networks.models import DEFAULT_WIDTHS, FastNet
from stainseg_monai.networks.precision import pick_device
from stainseg_monai.networks.quantize import quantized
from stainseg_monai.training.data.fingerprints import digest_of
from stainseg_monai.training.run_folder import require_empty
from stainseg_monai.training.starting import described, inherited_provenance, shared_weights, take_weights
from stainseg_monai.training.trained_bundle import Account, write_bundle
from stainseg_monai.training.validation.evaluator import evaluator_for, evaluator_of, judge_fields
from stainseg_monai.training.verdict import Verdict
from stainseg_monai.workflows.distillation.corpus import Corpus, read_corpus
from stainseg_monai.workflows.distillation.labelling import label_bank, train_labeller
from stainseg_monai.workflows.distillation.pruning import take_channels
from stainseg_monai.workflows.distillation.recipe import LabellerRecipe, Recipe
from stainseg_monai.workflows.distillation.supervision import MAPS_MPP
from stainseg_monai.workflows.distillation.teaching import (
    add_centres_to_foreground,
    crops_for_ranges,
    mix_in,
    teach,
    tune,
)

logger = logging.getLogger(__name__)

DISTILLATION_FORMAT = 1
_RECORD, _LABELLER = Path("training/distillation.json"), Path("training/labeller.pt")
_CAVEAT = "The validation fields played no part in training or in choosing these weights."


def distil(recipe: Recipe, data: Path, output: Path, device_name: str = "auto") -> Verdict:
    """Train a fast network by a recipe, and write it as a bundle. The verdict compares it with `fast`.

    Args:
        recipe: the data sets and the settings of each stage.
        data: the folder that the recipe's paths start from.
        output: the folder that becomes the bundle.
        device_name: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    device, guard = pick_device(device_name), Guard([data / one.path for one in recipe.sets.values()])
    if not guard.wrote(output / _RECORD):
        require_empty(output)
    torch.manual_seed(recipe.seed)
    start = Bundle.find(recipe.init) if recipe.init else None
    network = _starting_network(recipe, start)
    if recipe.tuning and recipe.tuning.teacher:
        _check_teacher(Bundle.find(recipe.tuning.teacher), network)
    corpus = read_corpus(recipe, data)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        steps = _train(network, recipe, corpus, output, guard)
    if start and recipe.init_share:
        mix_in(network, shared_weights(network, start), recipe.init_share)
    add_centres_to_foreground(network, recipe.centre_share)
    exports = {"onnx": to_onnx(network), "int8.onnx": to_onnx(quantized(network, crops_for_ranges(corpus.samples)))}

    fast = Bundle.shipped("fast")
    architecture = {"name": "FastNet", "widths": _widths(recipe, start), "types": list(recipe.types)}
    settings = {"mpp": MAPS_MPP, "thresholds": dict(recipe.thresholds), "standardization": recipe.standardization}
    metadata = described(fast, architecture, network.channel_names, settings)
    scores, verdict = _validate(network, ModelSpec.from_metadata(metadata, architecture), corpus, device)
    images = f"{len(corpus.digests)} images, {len(corpus.training)} of them labelled"
    account = Account(inherited_provenance(start), images, f"step {steps}, the last", scores, verdict, _CAVEAT)
    files = {"configs/reference_stain.json": fast.reference_file.read_bytes()}
    write_bundle(guard, output, fast, metadata, network, account, files, exports)
    return verdict


def _widths(recipe: Recipe, start: Bundle | None) -> list[int]:
    return list(recipe.widths or (start.architecture.get("widths") if start else None) or DEFAULT_WIDTHS)


def _starting_network(recipe: Recipe, start: Bundle | None) -> FastNet:
    widths = _widths(recipe, start)
    network = FastNet(widths, recipe.types)
    if not start:
        return network
    own_widths = list(start.architecture.get("widths", DEFAULT_WIDTHS))
    if widths == own_widths:
        take_weights(network, start)
        return network
    wide = load_network(start)
    fits = len(widths) == len(own_widths) and all(map(operator.le, widths, own_widths))
    if not (fits and isinstance(wide, FastNet) and wide.channel_names == network.channel_names) or recipe.init_share:
        raise StainsegError(
            f"{start.weights}: has the widths {own_widths}, not {widths}. Only a fast network with the recipe's types "
            "can be made narrower, and only without `init_share`; leave `widths` out"
        )
    take_channels(network, wide)
    return network


def _check_teacher(teacher: Bundle, network: FastNet) -> None:
    if teacher.channels != network.channel_names or teacher.spec.mpp != MAPS_MPP:
        raise StainsegError(
            f"{teacher.weights}: cannot teach, as it is no fast network with the recipe's types; name another `teacher`"
        )


def _train(network: FastNet, recipe: Recipe, corpus: Corpus, output: Path, guard: Guard) -> int:
    """Returns the fast network's steps."""
    device, steps = next(network.parameters()).device, 0
    if recipe.labeller and recipe.bank and recipe.teaching:
        labeller = _labeller(recipe, recipe.labeller, corpus, output, guard, device)
        logger.info("Labelling %d crops", recipe.bank.crops)
        bank = label_bank(labeller, corpus.samples, recipe.bank, recipe.labeller.habits)
        logger.info("Teaching the fast network")
        steps += teach(network, bank, recipe.teaching)
    if recipe.tuning:
        logger.info("Tuning the fast network on the labels")
        steps += tune(network, corpus.samples, recipe.tuning)
    return steps


def _labeller(
    recipe: Recipe, settings: LabellerRecipe, corpus: Corpus, output: Path, guard: Guard, device: torch.device
) -> Labeller:
    """The folder's own, if the same settings and data gave it; otherwise a new one."""
    identity = digest_of([asdict(settings), recipe.types, recipe.seed, corpus.digests])
    record = json.dumps({"format": DISTILLATION_FORMAT, "labeller": identity}).encode()
    labeller = Labeller(len(settings.habits), len(recipe.types), settings.widths, settings.depths)
    labeller.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if guard.is_unchanged(output / _LABELLER):
        if (output / _RECORD).read_bytes() != record:
            raise StainsegError(f"{output}: holds a labeller from other data or settings; name a new folder")
        logger.info("Resuming after the labeller")
        labeller.load_state_dict(read_weights(output / _LABELLER))
        return labeller.eval()
    if settings.imagenet:
        weights = download_weights(settings.imagenet)
        labeller.encoder.load_state_dict({name: weights[name] for name in labeller.encoder.state_dict()})
    guard.write(output / _RECORD, record)
    logger.info("Training the labeller")
    train_labeller(labeller, corpus.samples, settings)
    with guard.replacing(output / _LABELLER) as scratch:
        torch.save(labeller.state_dict(), scratch)
    return labeller


def _validate(
    network: FastNet, spec: ModelSpec, corpus: Corpus, device: torch.device
) -> tuple[dict[str, float], Verdict]:
    shipped = evaluator_of(Bundle.shipped("fast"), corpus.validation, device)
    trained = evaluator_for(network, spec, corpus.validation, device)
    for evaluator in (shipped, trained):
        evaluator.run()
    verdict = judge_fields(shipped.findings, trained.findings, "`fast` as shipped", corpus.validation, corpus.training)
    return dict(trained.state.metrics), verdict
