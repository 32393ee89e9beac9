import numpy as np
import pytest

from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import taking

pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).uniform(0, 1, (4, 1, 8, 8))


def model(trained_on=None, divisor=1):
    """A batch normalization has the statistics of even pixels from 0 to `trained_on`."""
    peak = trained_on or 1
    constants = f"""float d = {{{divisor}}}, float[1,1,1,1] w = {{1}}, float[1] one = {{1}},
        float[1] mean = {{{peak / 2}}}, float[1] variance = {{{peak**2 / 12}}}"""
    last = "BatchNormalization(c, one, one, mean, variance)" if trained_on else "Relu(c)"
    return taking("float[N,1,8,8] x", f"<{constants}> {{ s = Div(x, d) c = Conv(s, w) y = {last} }}")


@pytest.mark.parametrize(
    ("trained", "peak", "fault"),
    [(model(1), 255, "times as large"), (model(255), 1, "times as small"), (model(), 255, "near 1 is usual")],
)
def test_samples_far_off_the_trained_scale_are_called_out(trained, peak, fault):
    with pytest.warns(UserWarning, match=f"samples of 'x'.*{fault}"):
        read_samples(PIXELS * peak, trained)


@pytest.mark.parametrize(
    ("trained", "peak"),
    [(model(1), 1), (model(1), 4), (model(255), 255), (model(), 1), (model(divisor=255), 255)],
)
def test_samples_that_may_be_right_pass_in_silence(trained, peak):
    assert len(read_samples(PIXELS * peak, trained)) == 4
