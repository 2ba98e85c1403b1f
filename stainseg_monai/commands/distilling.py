"""The command that trains a fast network as the shipped ones were trained."""

from pathlib import Path

from stainseg_monai.commands.options import number


def train_distil(*, recipe: str, data: str, output: str, minutes: str | None = None, device: str = "auto") -> None:
    """Train a large labeller on several data sets at once, and teach a fast network its maps. It is made for a GPU.

    Args:
        recipe: a YAML file that names the data sets and the settings, as those in configs/distillation do.
        data: the folder that the recipe's paths start from.
        output: a new folder, which becomes the trained bundle. The same command resumes after the labeller.
        minutes: how long the two trainings take together; by default as the recipe says.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.workflows.distillation.recipe import Recipe

    settings, limit = Recipe.read(Path(recipe)), number(float, "minutes", minutes)
    settings = settings if limit is None else settings.lasting(limit)
    from stainseg_monai.workflows.distillation.workflow import distil

    print(distil(settings, Path(data), Path(output), device))
    print(f"The bundle is in {output}.")
