"""`optimize` with the Triton kernels: on a GPU, or else on the CPU under Triton's interpreter."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import wavescope
from support.variants import Lambda, error_with, mlp
from wavescope.kernels.precision import exact_fp32
from wavescope.variants.capture.samples import capture
from wavescope.variants.models import built_ins
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import checking
from wavescope.variants.search import searcher
from wavescope.variants.search.rules import epilogue, kernels
from wavescope.variants.search.rules.catalogue import moves
from wavescope.variants.search.rules.rule import Target

pytestmark = [
    pytest.mark.filterwarnings("error:A variant was rejected unexpectedly"),
    pytest.mark.filterwarnings("ignore:The rewritten model is slower"),  # these models are tiny
]

TRITON = Target(triton=True)
WIDTH = 32  # every size is a multiple of 16, so that the tests share compiled kernels


@pytest.fixture(autouse=True)
def _as_on_a_gpu(device, monkeypatch):
    torch.manual_seed(0)
    if device == "cpu":
        monkeypatch.setattr(searcher, "target_of", lambda *_: TRITON)
    with torch.no_grad():
        yield


@pytest.fixture
def tf32():
    """As in NVIDIA's images. cuDNN has it on by default."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = before


def optimize(model, *examples):
    on_gpu = next(model.parameters()).is_cuda
    return wavescope.optimize(model, list(examples), budget_s=0.5 if on_gpu else 0.01)


def first_rollouts(fast, model, folder):
    """The module with each class's first rollout pinned, so that nothing depends on who won a timing."""
    fast.save(folder / "plan.json")
    ids = [f"s{subgraph}v1" for subgraph in {variant["subgraph"] for variant in fast.front()}]
    pinned = wavescope.load_plan(folder / "plan.json", model, pin=ids)
    return pinned, {rule.split()[0] for v in pinned.front() if v["kept"] for rule in v["rules"]}


def assert_agrees(fast, model, *args):
    with exact_fp32():
        error, agrees = checking.model_error([fast(*args)], [model(*args)])
    assert agrees, error


def tokens(batch, length, device, dtype=torch.float32):
    return torch.randn(batch, length, WIDTH, device=device, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_transformer_layer_is_right_at_unseen_shapes(device, dtype, tf32, tmp_path):
    model = built_ins.Layer(WIDTH, 2).eval().to(device, dtype)
    fast = optimize(model, (tokens(2, 3, device, dtype),), (tokens(2, 20, device, dtype),))
    assert torch.backends.cuda.matmul.allow_tf32
    pinned, rules = first_rollouts(fast, model, tmp_path)
    assert {"triton_gemm", "triton_attention"} <= rules
    for x in (tokens(1, 1, device, dtype), tokens(3, 23, device, dtype)):
        assert pinned.choices(x) == {0: "s0v1", 1: "s1v1"}
        assert_agrees(pinned, model, x)
        assert_agrees(fast, model, x)


@pytest.mark.parametrize("rule", kernels.TRITON_GEMMS, ids=lambda rule: rule.name)
def test_each_tile_keeps_fp32s_precision_over_a_long_sum(device, rule):
    model = Lambda(lambda m, x: m.f(m.a(x)), a=nn.Linear(1024, 144), f=nn.GELU()).to(device)
    x = torch.randn(131, 1024, device=device)
    captured = capture(model, [(x,)])
    [graph] = [group.graph for group in captured.program.classes]
    for step in (epilogue.ACTIVATION, rule):
        graph = graph.replace(moves(graph, TRITON, [step])[0].changes)
    with exact_fp32():
        assert error_with(captured, [graph], [x]) < 2e-5  # plain TF32 would give about 3e-4


def test_batch_norm_folds_though_cudnn_multiplies_in_tf32(device, tmp_path):
    model = Lambda(lambda m, x: m.block(x), block=built_ins.Block(64)).to(device)
    fast = optimize(model, (torch.randn(2, 64, 16, 16, device=device),))
    pinned, rules = first_rollouts(fast, model, tmp_path)
    assert "fold_batch_norm" in rules
    assert_agrees(pinned, model, torch.randn(1, 64, 9, 12, device=device))


def test_the_backend_never_runs_off_a_table_of_positions(device):
    def forward(m, x):
        return m.inner(x + m.positions(torch.arange(x.shape[1], device=x.device)))

    torch.compiler.reset()
    model = Lambda(forward, positions=nn.Embedding(24, WIDTH), inner=mlp(WIDTH)).to(device)
    fast = torch.compile(model, backend="wavescope", dynamic=True, options={"budget_s": 0.01})
    for x in (tokens(2, 20, device), tokens(3, 7, device)):
        assert_agrees(fast, model, x)


def test_a_language_model_in_bfloat16(cuda, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 512}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False)
    model = Lambda(lambda m, ids: m.llama(ids).logits, llama=transformers.LlamaForCausalLM(config))
    model.to(cuda, torch.bfloat16)
    short, long, unseen = (torch.randint(512, shape, device=cuda) for shape in [(2, 8), (4, 200), (3, 57)])
    pinned, rules = first_rollouts(optimize(model, (short,), (long,)), model, tmp_path)
    assert "triton_gemm" in rules
    assert pinned.choices(unseen)
    assert_agrees(pinned, model, unseen)


def test_the_search_times_the_whole_module_and_never_waits_for_the_whole_device(cuda, tmp_path, monkeypatch):
    model, x = mlp(WIDTH).to(cuda), tokens(2, 9, cuda)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *_: pytest.fail("the search synchronised"))
    optimize(model, (x,)).save(tmp_path / "plan.json")
    [(elements, speedup)] = Plan.load(tmp_path / "plan.json").over_eager
    assert elements == x.numel()
    assert speedup > 0


def test_a_served_call_can_be_captured_in_a_cuda_graph(cuda, tmp_path):
    model, x = built_ins.Layer(WIDTH, 2).eval().to(cuda), tokens(2, 9, cuda)
    pinned, _ = first_rollouts(optimize(model, (x,)), model, tmp_path)
    pinned(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # fails if the call waits for the device, or launches on another stream
        out = pinned(x)
    x.normal_()
    graph.replay()
    assert_agrees(lambda _: out, model, x)


def test_a_model_on_the_second_gpu_is_searched_and_served_there(cuda, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    model, x = mlp(WIDTH).to("cuda:1"), tokens(2, 9, "cuda:1")
    pinned, rules = first_rollouts(optimize(model, (x,)), model, tmp_path)
    assert "triton_gemm" in rules
    assert_agrees(pinned, model, x)
    assert torch.cuda.current_device() == 0
    replace(Plan.load(tmp_path / "plan.json"), pin=("s0v1",)).save(tmp_path / "plan.json")
    moved = wavescope.load_plan(tmp_path / "plan.json", model.to("cuda:0"))
    assert_agrees(moved, model, x.to("cuda:0"))
