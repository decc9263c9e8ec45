"""`tfa-bridge doctor`."""

import argparse
from collections.abc import Sequence

from .._install.doctor import diagnose
from .._patches.repairs import notes


def main(words: Sequence[str]) -> int:
    """Prints the diagnosis, and gives 0 if the install is usable."""
    description = "Shows the installed versions, known conflicts and their fixes."
    argparse.ArgumentParser("tfa-bridge doctor", description=description).parse_args(words)
    text, is_usable = diagnose(notes())
    print(text)
    return 0 if is_usable else 1
