"""The command that migrates a stored bundle."""


def upgrade(bundle: str) -> None:
    """Migrate a bundle that an earlier stainseg trained, so that `python -m monai.bundle run` can run its configs.

    Your settings and edits are carried over, and the old configs are kept.
    `--model` and `--normalizer` open an older bundle as it is.

    Args:
        bundle: the bundle's folder, which holds configs/ and models/.
    """
    from stainseg_monai.bundle.upgrade import BACKUP, upgrade_bundle

    if upgrade_bundle(bundle):
        print(f"{bundle}: upgraded; its old configs are kept in {BACKUP}")
    else:
        print(f"{bundle}: already in the present format")
