"""What the fidelity passes share: each carries out one part of a `Balance`."""

from abc import abstractmethod
from dataclasses import dataclass

from graphq.calibrate.layers import Layer, find_layers
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.quantize import normalize_layers
from graphq.pipeline import Pass, run_pass
from graphq.plan import Balance, RecipeSource, Settings, blind_balance, choose_balance
from graphq.runtime.samples import read_samples


@dataclass
class BalancingPass(Pass):
    data: SampleSource | None = None
    recipe: RecipeSource = None
    balance: Balance | None = None

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        changed = False
        if (balance := self.balance) is None:
            changed |= run_pass(UpgradeOpset(), model) | run_pass(normalize_layers(), model)
            model.make_names_unique()
            settings = Settings(self.recipe)
            if self.data is None:
                balance = blind_balance(model, settings, calibrated=False)
            else:
                balance = choose_balance(model, read_samples(self.data, model), settings)
        return self._carry_out(balance, {layer.name: layer for layer in find_layers(model)}) or changed

    @abstractmethod
    def _carry_out(self, balance: Balance, layers: dict[str, Layer]) -> bool: ...
