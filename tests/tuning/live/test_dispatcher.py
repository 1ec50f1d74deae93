import pytest

from wavescope.executor import Lost
from wavescope.tuning.live.dispatcher import Dispatcher
from wavescope.tuning.live.orders import TimingOrder
from wavescope.tuning.trials import Trial


class Fragile:
    """Loses its worker on shape 2, whatever the config, and on config 1, whatever the shape."""

    def __init__(self, eager):
        self.eager, self.losses = eager, 0

    def map(self, orders):
        for order in list(orders) if self.eager else orders:
            lost = order.shape == {"m": 2} or {"block": 1} in order.configs
            self.losses += lost
            yield order, Lost("hung") if lost else [Trial(order.shape, c, 1.0) for c in order.configs]


@pytest.mark.parametrize("eager", [False, True], ids=["local", "cluster"])
@pytest.mark.parametrize("interleave", [False, True])
def test_a_lost_worker_is_blamed_on_the_shape_or_the_config_at_fault(interleave, eager):
    executor, saved = Fragile(eager), []
    orders = [TimingOrder({"m": m}, [{"block": block} for block in range(3)]) for m in range(2, 12)]
    trials = Dispatcher(executor, interleave, save=saved.extend).measure("stage", orders)
    reasons = {(trial.shape["m"], trial.config["block"]): trial.reason for trial in trials}
    assert len(saved) == len(trials)
    assert {reasons[2, block] for block in range(3)} == {"making the inputs or the reference hung"}
    assert reasons[3, 1] == "lost its worker: hung"
    assert {reasons[m, block] for m in range(3, 12) for block in (0, 2)} == {None}
    assert eager or executor.losses <= 4
