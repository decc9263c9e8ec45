"""Reverb's pattern dataset, which is left out."""

from ._left_out import left_out


class PatternDataset:
    """Stands for Reverb's class of this name, and raises an error that says so."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise left_out("reverb.PatternDataset", "tf.data.Dataset.window")
