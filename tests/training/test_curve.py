import re

import numpy as np
import pytest

from tfa_bridge._training.curve import learning_curve


@pytest.mark.parametrize(
    ("returns", "levels"),
    [
        ([23.8, 500], "0 100 200 300 400 500"),
        ([-1.3, 0.81], "-1.5 -1 -0.5 0 0.5 1"),
        ([-200, -200], "-200.6 -200.4 -200.2 -200 -199.8 -199.6 -199.4"),
    ],
)
def test_the_axes_have_round_numbers(returns, levels):
    history = {"steps": [100, 30_003], "return": returns, "eval_return": [np.nan] * 2}
    picture = learning_curve({name: np.array(column) for name, column in history.items()})
    labels = re.findall(r">([-\d.,]+)</text>", picture)
    assert labels == [*levels.split(), "0", "10,000", "20,000", "30,000"]
