import json
import shutil

from stainseg_monai import Analyzer
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.bundle import BUNDLE_FORMAT
from tests.stored.conftest import archived, stored  # noqa: F401


def test_a_round_that_an_earlier_release_trained_is_migrated_and_still_served(stored, tissue):  # noqa: F811
    folder = stored / "studies/stainseg/models/stainseg_fast"
    shutil.copytree(stored / "my_fast", folder / "stainseg_fast_round1")
    entry = {"round": 1, "started_from": 0, "accepted": True, "aji_before": 0.5, "aji_after": 0.625}
    history = {"format": 1, "served": 1, "rounds": [entry]}
    (folder / "rounds.json").write_text(json.dumps(history))
    rounds = Workspace(stored / "studies").model("stainseg_fast")
    assert rounds.served().format == 1
    assert rounds.summary().endswith("AJI went from 0.500 to 0.625.")
    before = Analyzer(rounds.served(), "none")(tissue[0], 0.25).labels
    rounds.upgrade()
    assert (rounds.served().format, rounds.classes()) == (BUNDLE_FORMAT, ["Nuclei"])
    assert (Analyzer(rounds.served(), "none")(tissue[0], 0.25).labels == before).all()
