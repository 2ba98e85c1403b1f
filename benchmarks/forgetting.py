"""What does fine-tuning on three fields cost elsewhere? python benchmarks/forgetting.py [MODEL]

Three CoNSeP training images, without their classes, stand for a lab. Other images of the training splits score the
result: AJI on CoNSeP, MoNuSeg and TNBC, and on BRCA-M2C's points the share typed right.
"""

import sys

import torch
from common import DATA, emptied, print_table

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.tables import write_table
from stainseg_monai.training import LabelledFields
from stainseg_monai.training.launch import train_bundle
from stainseg_monai.training.validation.evaluator import evaluator_of

STEPS = {"epochs": 1, "steps_per_epoch": 250, "batch_size": 6, "crop_size": 96, "keep_last": True}
VARIANTS = {"without the guard": {"retention": 0, "type_loss::kept": 0}, "with the guard": {}}
TYPES = "1=immune,2=epithelial,3=stromal"


def main(model: str) -> None:
    consep, monuseg, tnbc = (
        LabelledFields(DATA / "nuclei" / name, None).train for name in ("consep", "monuseg", "tnbc")
    )
    breast = LabelledFields(DATA / "types/brca_m2c", None, classes=TYPES).train
    scored = [(consep[4::4], "aji"), (monuseg[1::7], "aji"), (tnbc[::7], "aji"), (breast[::8], "typed_right")]
    folder, models = emptied("forgetting"), {"before": Bundle.find(model)}
    lab = [[field["source"].image, field["source"].label, 0.25, "train"] for field in consep[:4]]
    lab[-1][-1] = "validation"
    write_table(folder / "lab.csv", ["image", "label", "mpp", "split"], lab)
    for name, settings in VARIANTS.items():
        train_bundle(
            "stainseg_fast", dataset_dir=folder / "lab.csv", output_dir=folder / name, init=model, **STEPS, **settings
        )
        models[name] = Bundle(folder / name)
    rows = [[name, *(score(bundle, *scoring) for scoring in scored)] for name, bundle in models.items()]
    print_table(["Fine-tuned", "CoNSeP AJI", "MoNuSeg AJI", "TNBC AJI", "BRCA-M2C typed right"], rows)


def score(bundle: Bundle, fields: list, name: str) -> float:
    evaluator = evaluator_of(bundle, fields, torch.device("cpu"))
    evaluator.run()
    return evaluator.state.metrics.get(name, float("nan"))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "fast")
