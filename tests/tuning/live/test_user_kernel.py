import sys
from dataclasses import replace

import pytest
import torch

from support.timings import gemm_model
from support.toy_kernels import spec
from wavescope.tuning.errors import TuningError
from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.tunables.user_kernel import UserFile, load_spec, tunable_of

FILE = UserFile("mine.py", b"", "spec")


def test_the_hash_covers_a_kernel_imported_from_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    file = UserFile("mine.py", b"from my_neighbour import spec", "spec", str(tmp_path))
    hashes = []
    for comment in ("# one", "# one", "# another"):
        (tmp_path / "my_neighbour.py").write_text(f"from support.toy_kernels import spec  {comment}")
        hashes.append(tunable_of(load_spec(file, tmp_path), file).kernel_hash)
        del sys.modules["my_neighbour"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_autotuned_kernel_keeps_its_own_pruning_and_hooks():
    triton = pytest.importorskip("triton")
    launched, hooked = [], []

    class Kernel:
        arg_names = ("rows",)

        def __init__(self):
            self.fn = lambda: None

        def run(self, rows, *, block, **_):
            launched.append(block)

    def prune(configs, named, **_):
        return [config for config in configs if config.kwargs["block"] <= named["rows"]]

    configs = [triton.Config({"block": block}, pre_hook=hooked.append) for block in (8, 64)]
    kernel = triton.autotune(configs, ["rows"], prune_configs_by={"early_config_prune": prune})(Kernel())
    tunable = tunable_of(replace(spec, configs=kernel, run=lambda x: kernel[(1,)](len(x))), FILE)
    small, large = tunable.configs
    for config, rows in [(large, 100), (small, 100), (small, 10)]:
        tunable.bind(config, [torch.ones(rows)])()
    assert (launched, len(hooked)) == ([64, 8, 8], 3)
    with pytest.raises(ValueError, match="early_config_prune rules this config out"):
        tunable.bind(large, [torch.ones(10)])()
    picker = {}
    exec(picker_source(gemm_model(), {}), picker)
    kernel.configs, kernel.early_config_prune = configs, picker["triton_hook"]()
    again = tunable_of(replace(spec, configs=kernel, run=lambda x: kernel[(1,)](len(x))), FILE)
    for config in again.configs:
        again.bind(config, [torch.ones(10)])()
    assert launched[3:] == [8, 64], "a kernel that has our hook is tuned over all its configs"
    with pytest.raises(TuningError, match="pass the autotuned kernel as configs"):
        tunable_of(replace(spec, configs=configs), FILE)
