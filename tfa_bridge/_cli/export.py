"""`tfa-bridge export`."""

from collections.abc import Sequence

from .saved import loaded, parser_for, report_fault


def main(words: Sequence[str]) -> int:
    """Exports a saved run's policy, and gives the exit status."""
    parser = parser_for(
        "export",
        "Writes a saved run's policy, which takes raw observations and gives raw actions.",
        "Exit status: 0 when it is written, and else 2.",
    )
    parser.add_argument("out", help="A .onnx or .tflite file, or else a SavedModel's folder.")
    arguments = parser.parse_args(words)
    try:
        with loaded(arguments) as run:
            run.export(arguments.out)
    except Exception as error:
        report_fault("export", error)
        return 2
    print(f"Wrote the policy of step {run._policy_steps:,} to {arguments.out}.")
    return 0
