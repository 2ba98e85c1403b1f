"""The command that analyses images."""

from stainseg_monai.commands.options import number


def run(
    *inputs: str,
    output: str,
    mpp: str | None = None,
    model: str = "fast",
    normalizer: str | None = None,
    reference: str | None = None,
    outputs: str | None = None,
    region: str | None = None,
    quality: str = "standard",
    device: str = "auto",
    precision: str = "auto",
    tile_size: str | None = None,
    scheduler: str | None = None,
) -> None:
    """Normalize the stain of H&E images or slides, and find every nucleus. Repeated, it skips what is finished.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: the folder in which each input gets a folder of results.
        mpp: µm per pixel, if the files record none or a wrong one.
        model: fast, fast-research, teacher, student, or a bundle's folder.
        normalizer: vahadane (the default), macenko, reinhard, none, a .cube file, hdgan, or a bundle that restains.
        reference: an image, slide or folder whose stain to match; by default the model's.
        outputs: any of normalized,geojson,table,report (the default) and labels,nifti,cube,tissue,dicom.
        region: a QuPath, ASAP or ImageScope annotation, or a mask; only nuclei within it count.
        quality: standard, or high: a little more accurate, and about four times as slow.
        device: auto, cpu, cuda, or a numbered CUDA device.
        precision: auto for the fastest number format, or f32.
        tile_size: the side of a tile in pixels; affects speed and memory only.
        scheduler: the address of a Dask scheduler, whose workers then share the inputs.
    """
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.cohort.batch import Batch, list_items

    items = list_items(inputs)
    analyzer = Analyzer(
        model, normalizer, reference, device, number(int, "tile_size", tile_size), precision, quality=quality
    )
    Batch(analyzer, items, output, number(float, "mpp", mpp), outputs, region, scheduler).run()
