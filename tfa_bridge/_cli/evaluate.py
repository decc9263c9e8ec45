"""`tfa-bridge evaluate`. TensorFlow loads only once the arguments have been found right."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .._files import write_file
from .._options import Options, option
from .flags import add_flags, flagged, read_flags
from .saved import loaded, parser_for, report_fault

if TYPE_CHECKING:
    from .._agents import Evaluation

_CONFIDENCE = 0.95
_ENDS = ("wins", "draws", "losses")  # of a game by turns


@dataclass(frozen=True)
class _Choices(Options):
    episodes: int = option(10, "How many to play.", least=1, flag="--episodes N")
    seed: int | None = option(
        None, "Seeds the envs. By default it follows from the run's.", least=0, flag="--seed N"
    )
    min_return: float | None = option(
        None, "Exits with 1 if the mean return is below this.", flag="--min-return X"
    )
    format: Literal["text", "json"] = option("text", "text or json.", flag="--format FORMAT")
    video: Path | None = option(None, "A .gif file for the first episode.", flag="--video FILE")


_FLAGS = flagged(_Choices)


def main(words: Sequence[str]) -> int:
    """Evaluates a saved run, and gives the exit status."""
    parser = parser_for(
        "evaluate",
        "Plays a saved run's policy, and prints its mean return with a 95% confidence interval.",
        "Exit status: 1 if the mean is below --min-return, 2 if it could not be measured, else 0.",
    )
    add_flags(parser, _FLAGS)
    arguments = parser.parse_args(words)
    try:
        chosen = _Choices(**read_flags(arguments, _FLAGS))
        if chosen.video and chosen.video.suffix.lower() != ".gif":
            raise ValueError(f"--video: expected a file that ends in .gif, found {chosen.video}.")
        with loaded(arguments) as run:
            from .._agents.results import as_gif

            result = run.evaluate(chosen.episodes, seed=chosen.seed, video=bool(chosen.video))
            report = {"steps": run._policy_steps, **_figures(result, chosen.min_return)}
        if chosen.video and result.video is not None:
            write_file(chosen.video, as_gif(result.video, result._seconds_a_frame), "the video")
    except Exception as error:  # the status 1 must mean a low return, and nothing else
        report_fault("evaluate", error)
        return 2
    print(json.dumps(report, indent=1) if chosen.format == "json" else _text(report))
    return 0 if report["passed"] else 1


def _figures(result: Evaluation, least: float | None) -> dict[str, Any]:
    """Sums up the episodes. The interval is Student's, which one episode does not have."""
    from tensorflow_probability import distributions

    from .._training.infos import mean_of

    returns, interval = result.returns.astype(float), None
    count, mean = len(returns), float(returns.mean())
    if count > 1:
        spread = returns.std(ddof=1) / math.sqrt(count)
        factor = float(distributions.StudentT(count - 1.0, 0, 1).quantile((1 + _CONFIDENCE) / 2))
        interval = [mean - factor * spread, mean + factor * spread]
    means = {key: mean_of(key, values) for key, values in result.info.items()}
    return {
        **{"episodes": count, "mean_return": mean, "confidence": _CONFIDENCE, "interval": interval},
        "mean_length": float(result.lengths.mean()),
        **{name: getattr(result, name) for name in _ENDS if result.wins is not None},
        "info": {key: x if math.isfinite(x) else None for key, x in means.items()},
        **{"min_return": least, "passed": least is None or mean >= least},
        "returns": returns.tolist(),
    }


def _text(report: dict[str, Any]) -> str:
    interval, count = report["interval"], report["episodes"]
    around = " (95% confidence interval {:.5g} to {:.5g})".format(*interval) if interval else ""
    lines = [
        f"The policy of step {report['steps']:,}, over {count} episode{'s' * (count != 1)}:",
        f"mean return: {report['mean_return']:.5g}{around}",
        f"mean length: {report['mean_length']:.5g}",
        *(f"{name}: {report[name]}" for name in _ENDS if name in report),
        *(f"mean {key}: {x:.5g}" for key, x in report["info"].items() if x is not None),
    ]
    if not report["passed"]:
        lines.append(f"The mean return is below --min-return {report['min_return']:g}.")
    return "\n".join(lines)
