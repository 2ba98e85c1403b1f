import copy

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bundle_sources import generate
from stainseg_monai.core.bundle import SHIPPED, Bundle, for_weights
from stainseg_monai.core.bundle_files import with_settings
from stainseg_monai.networks.loading import load_network


def test_the_shipped_bundles_are_what_their_source_generates():
    expected = dict(generate.generated_files())
    drifted = [str(file) for file, content in expected.items() if not file.exists() or file.read_bytes() != content]
    assert not drifted, "edit bundle_sources/, then run `python -m bundle_sources.generate`"
    found = {file for folder in {path.parent for path in expected} for file in folder.iterdir() if file.is_file()}
    assert {file.name for file in found - set(expected)} == {"reference_stain.json"}


@pytest.mark.parametrize("name", SHIPPED)
def test_the_metadata_describes_the_network_that_the_weights_fit(name):
    bundle = Bundle.shipped(name)
    network = load_network(bundle)
    assert bundle.channels == list(network.channel_names)
    assert bundle.settings["window_px"] == network.window_px
    assert bundle.provenance["name"] == name


def test_two_sets_of_weights_in_one_bundle_keep_their_own_facts():
    described = yaml.safe_load((generate.SOURCES / "bundles.yaml").read_bytes())["common"] | {"changelog": {}}
    plain = {"name": "a", "licence": "", "data": "", "mpp": 0.25, "architecture": {"name": "FastNet"}}
    typed = copy.deepcopy(plain) | {"mpp": 0.5, "standardization": "some", "halo_px": 32}
    typed["architecture"]["types"] = ["immune"]
    metadata = generate._metadata(described, {"model.pt": typed, "other.pt": plain})
    for file, facts in (("model.pt", typed), ("other.pt", plain)):
        own, alone = for_weights(metadata, file), generate._metadata(described, {"model.pt": facts})
        assert own["network_data_format"] == alone["network_data_format"]
        assert own["stainseg"] | {"weights": None} == alone["stainseg"] | {"weights": None}
    assert "standardization" not in own["stainseg"]


CONFIG = """# Settings
empty:
plain: 1  # why
block:
  a: [1]
  b:
    - c
# next
folded: >-
  $1
  + 2
last: {a: 1}
"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("a#:$ \n'µ", max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from(["empty", "plain", "block", "folded", "last", "new"]), VALUES))
def test_changing_settings_keeps_the_others_and_the_comments(changes):
    changed = with_settings(CONFIG, changes)
    assert yaml.safe_load(changed) == yaml.safe_load(CONFIG) | changes
    assert all(comment in changed for comment in ("# Settings", "# why", "# next"))
