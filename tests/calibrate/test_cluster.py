import os
import pickle
import socket

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from graphq import GraphqError, load
from graphq.calibrate.collection import collect_statistics
from graphq.cli import main
from graphq.cli.rule_files import read_rules
from graphq.runtime.samples import read_samples
from tests.calibrate.models import branching, feeds

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "silence_logs": 50}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, processes=True, scheduler_kwargs=scheduler, **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_workers_read_their_own_files_and_count_as_a_local_run_does(client, tmp_path):
    model, rng = branching(), np.random.default_rng(0)
    for index in range(11):
        np.save(tmp_path / f"{index}.npy", np.float32(rng.normal(size=(200, 2))))
    samples = read_samples(tmp_path, model)
    assert len(pickle.dumps(samples)) < 11 * 200 * 2 * 4 / 4
    local = collect_statistics(model, samples)
    assert collect_statistics(model, samples, client=client) == local
    assert collect_statistics(model, samples, client=client.scheduler.address) == local


def test_the_command_writes_the_same_file_with_a_scheduler(client, tmp_path, request):
    digits = request.config.rootpath / "examples/digits"
    command = ["calibrate", str(digits / "model.onnx"), "--data", str(digits / "samples.npz")]
    for name, options in {"local": [], "spread": ["--scheduler", client.scheduler.address]}.items():
        done = CliRunner().invoke(main, [*command, "-o", str(tmp_path / name), *options])
        assert done.exit_code == 0, done.output
    assert (tmp_path / "spread").read_bytes() == (tmp_path / "local").read_bytes()


OPERATORS = """
import numpy as np
from graphq.operators import composite, kernel

def halved(x):
    return x / 2

@kernel("cluster", types=lambda x: x)
def Half(x):
    return halved(x)

@composite("cluster")
def Quarter(b, x):
    return b["cluster"].Half(b["cluster"].Half(x))
"""


def test_workers_get_the_operators_of_a_file(client, tmp_path):
    (tmp_path / "operators.py").write_text(OPERATORS)
    read_rules([str(tmp_path / "operators.py")])
    text = "g (float[N] x) => (float[N] y) { t = cluster.Quarter(x)  y = Neg(t) }"
    model = load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "cluster": 1]> {text}'))
    found = collect_statistics(model, [{"x": np.float32([-4, 8])}], client=client)
    assert (found["y"].low, found["y"].high) == (-2, 1)


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr("graphq.calibrate.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(GraphqError, match="cannot reach a Dask scheduler"):
            collect_statistics(branching(), feeds(1), client=f"127.0.0.1:{silent.getsockname()[1]}")


def test_a_refusal_on_a_worker_reaches_the_caller_and_leaves_nothing_behind(client):
    with pytest.raises(GraphqError, match="provider Abacus is not installed"):
        collect_statistics(branching(), feeds(3), provider="Abacus", client=client)
    plugins = client.run(lambda dask_worker: [x for x in dask_worker.plugins if x.startswith("graphq")])
    assert list(plugins.values()) == [[], []]


def test_losing_a_worker_loses_and_doubles_no_sample(client, tmp_path):
    class Fatal:
        """Ends the first worker that reads it, in the middle of that worker's share."""

        def keys(self):
            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return self.feed.keys()

        def __getitem__(self, name):
            return self.feed[name]

    model, samples, fatal = branching(), feeds(40), Fatal()
    fatal.feed = samples[22]
    found = collect_statistics(model, [*samples[:22], fatal, *samples[23:]], client=client)
    assert (tmp_path / "died").exists()
    assert found == collect_statistics(model, samples)
