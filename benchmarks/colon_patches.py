"""Does a normalizer help a classifier at another centre? python benchmarks/colon_patches.py [STEP]

Logistic regression on frozen ResNet-18 features learns tumour from one centre's colon patches, and is scored on the
others'. Each patch is fitted alone and taken to the standard stain. With STEP, only every such patch is used.
"""

import csv
import sys
from itertools import permutations

import numpy as np
import torch
from colon_bags import CENTRES, MPP
from common import DATA, print_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.networks.imagenet import imagenet_resnet18
from stainseg_monai.transforms import NormalizeStain

NORMALIZERS = ("none", "reinhard", "guided")


@torch.inference_mode()
def features(resnet: torch.nn.Module, patches: np.ndarray, normalize: NormalizeStain) -> np.ndarray:
    batches = torch.from_numpy(normalize(patches)).permute(0, 3, 1, 2).split(32)
    return torch.cat([resnet(batch / 255) for batch in batches]).numpy()


def main(step: int = 1) -> None:
    torch.set_num_threads(1)
    rows = list(csv.DictReader((DATA / "colon/index.csv").read_text().splitlines()))[::step]
    patches = np.stack([read_image(DATA / "colon" / row["path"]) for row in rows])
    is_tumour = np.array([row["label"] == "tumour" for row in rows])
    at = {name: np.array([row["centre"] == folder for row in rows]) for name, folder in CENTRES.items()}
    resnet, studies, table = imagenet_resnet18("timm/resnet18.a1_in1k"), list(permutations(CENTRES, 2)), []
    for name in NORMALIZERS:
        found, areas = features(resnet, patches, NormalizeStain(name, mpp=MPP)), []
        for home, away in studies:
            classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
            classifier.fit(found[at[home]], is_tumour[at[home]])
            areas.append(roc_auc_score(is_tumour[at[away]], classifier.decision_function(found[at[away]])))
        table.append([name, *areas, np.mean(areas)])
    print_table(["Patch AUC", *(f"{home.title()} → {away.title()}" for home, away in studies), "Mean"], table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
