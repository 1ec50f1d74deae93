"""Real architectures, shrunk and with random weights, so that nothing is downloaded."""

import pytest
import torch

from support.variants import CPU, error_with, operators
from wavescope.variants.capture.samples import capture
from wavescope.variants.errors import CaptureError
from wavescope.variants.models import loading
from wavescope.variants.search.rules.catalogue import moves

transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 99}
FAMILIES = {
    "bert": ("BertModel", SMALL | {"intermediate_size": 64}, (2, 7), (1, 1)),
    "gpt2": ("GPT2LMHeadModel", SMALL, (2, 7), (1, 1)),
    "llama": (
        "LlamaForCausalLM",
        SMALL | {"intermediate_size": 64, "num_key_value_heads": 2},
        (2, 7),
        (1, 1),
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "vocab_size": 99},
        (2, 9, 4),
        (1, 5, 1),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_model_is_captured_by_pattern_and_rewritten_faithfully(family, tmp_path):
    name, sizes, *shapes = FAMILIES[family]
    getattr(transformers, name)(transformers.AutoConfig.for_model(family, **sizes)).save_pretrained(tmp_path)
    loaded = loading.load(f"hf:{tmp_path}", seed=0)
    examples = [loaded.example(shape) for shape in shapes]
    if "attention_mask" in examples[0]:
        examples[0]["attention_mask"][1, 4:] = 0
    captured = capture(loaded.model, examples)
    assert {"attention", "norm", "linear", "activation"} <= {op for ops in operators(captured) for op in ops}
    graphs = [group.graph for group in captured.program.classes]
    for _ in range(12):
        offers = [
            [move for move in moves(graph, CPU) if move.replaces in (None, "vendor")] for graph in graphs
        ]
        best = [
            max(offer, key=lambda move: move.rule.prior_gain).changes if offer else {} for offer in offers
        ]
        graphs = [graph.replace(changes) for graph, changes in zip(graphs, best, strict=True)]
    assert max(error_with(captured, graphs, tensors) for tensors in captured.examples) < 1e-5


def test_a_returned_cache_is_explained():
    model = transformers.GPT2Model(transformers.AutoConfig.for_model("gpt2", **SMALL)).eval()
    with pytest.raises(CaptureError, match=r"DynamicCache.*use wavescope.accelerate"):
        capture(model, [(torch.ones(2, 3, dtype=torch.long),)])


def test_a_speech_model_gets_spectrograms_of_its_own_size(tmp_path):
    layers = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
    config = transformers.WhisperConfig(d_model=8, max_source_positions=6, **layers)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(tmp_path)
    loaded = loading.load(f"hf:{tmp_path}", seed=0)
    example = loaded.example((2, 3))
    assert example["input_features"].shape == (2, 80, 12)
    assert loaded.model(**example).logits.shape[:2] == (2, 3)
