"""One slide in worker processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import shapely
import tifffile

from stainseg_monai import Analyzer
from stainseg_monai.analysis.outputs import analyse_file, encoding
from stainseg_monai.analysis.tiling import plan_tiles
from stainseg_monai.core import early_flush, process_pool
from stainseg_monai.core.geometry import Box
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.core.process_pool import ProcessPool
from tests.cohorts.running import contents

OUTPUTS = "normalized,geojson,table,regions,report,labels,tissue,asap"
# It has no main guard. The first worker to reach the third tile is killed, as for want of memory.
SCRIPT = f"""
import os, sys
from stainseg_monai import Analyzer
from stainseg_monai.analysis.outputs import analyse_file, encoding
from stainseg_monai.analysis.slide_analysis import SlideAnalysis

print("started", flush=True)
encoding.WORTH_FORKING_PX, analyse = 0, SlideAnalysis.analyse

def analyse_or_die(self, tile):
    if tile == self.tiles[2]:
        print("killed", flush=True)
        os.kill(os.getpid(), 9)
    return analyse(self, tile)

SlideAnalysis.analyse = analyse_or_die
analyzer, region = Analyzer(device="cpu", tile_size=128, workers=3), sys.argv[1] + ".geojson"
analyse_file(analyzer, sys.argv[1], sys.argv[2], outputs="{OUTPUTS}", region=region)
"""


def analysed(slide, output, workers):
    analyzer = Analyzer(device="cpu", tile_size=128, workers=workers)
    return contents(analyse_file(analyzer, slide, output, outputs=OUTPUTS, region=f"{slide}.geojson"))


@pytest.fixture(scope="module")
def slide_and_result(tissue, tmp_path_factory):
    slide = tmp_path_factory.mktemp("workers") / "slide.tif"
    tifffile.imwrite(slide, tissue[0][:400], tile=(128, 128), resolution=(4e4, 4e4), resolutionunit=3)
    Path(f"{slide}.geojson").write_text(shapely.to_geojson(shapely.Polygon([(0, 0), (800, 30), (500, 400), (20, 350)])))
    return slide, analysed(slide, slide.parent, workers=1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_plain_script_gets_the_same_bytes_from_forks_and_from_a_killed_ones_successor(slide_and_result, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", slide_and_result[0], tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["started", "killed"], "")
    assert contents(tmp_path / "slide") == slide_and_result[1]


def test_threads_give_the_same_bytes_where_no_process_can_start(slide_and_result, tmp_path, monkeypatch):
    pools = []
    monkeypatch.setattr(encoding, "WORTH_SPAWNING_PX", 0)
    monkeypatch.setattr(encoding, "ProcessPool", lambda *args, **kw: pools.append(args) or ProcessPool(*args, **kw))
    monkeypatch.setattr(process_pool, "can_fork", lambda: False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no python"))
    assert analysed(slide_and_result[0], tmp_path, workers=2) == slide_and_result[1]
    assert len(pools) == 1


@pytest.mark.parametrize(("side", "shape"), [(4096, (2048, 2048)), (9000, (4096, 2048))])
def test_a_large_slide_gets_tall_tiles_that_cover_it_once(side, shape, analyzer):
    tiles = plan_tiles(Box(0, 0, side, side), ModelGrid(32, 32), analyzer.spec, None)
    assert tiles[0].interior.shape == shape
    assert sum(tile.interior.area for tile in tiles) == side**2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file that Linux cannot flush")
def test_a_flush_that_fails_in_the_background_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(early_flush, "_SECONDS_BETWEEN", 0)
    flush = early_flush.EarlyFlush([tmp_path / "not begun", Path("/dev/null")])  # which cannot be flushed
    flush.keep_up()
    with pytest.raises(OSError, match="Invalid argument"):
        flush.close()
