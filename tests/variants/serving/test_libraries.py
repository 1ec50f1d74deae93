"""Other people's objects, each around a tiny BERT."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import wavescope
from wavescope.variants.serving.original import originals

pytestmark = pytest.mark.filterwarnings("error:.*(Wavescope|traced again|accelerated|as it runs)")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "rain", "falls", "on", "old", "roofs"]
SEEN = ["rain", "rain falls on old roofs", "old roofs"]
NEW = ["roofs on rain " * count for count in (1, 4, 2, 7)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("bert")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(WORDS), num_labels=1, initializer_range=0.2, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(path)
    transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(path)
    return str(path)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.*") if path.suffix != ".md"}


def scores(pipe, texts):
    return [found["score"] for found in pipe(texts, batch_size=3)]


USES = {
    "SentenceTransformer": (SentenceTransformer, lambda model, texts: model.encode(texts, batch_size=3)),
    "CrossEncoder": (CrossEncoder, lambda model, texts: model.predict([("rain", text) for text in texts])),
    "pipeline": (
        lambda path, device: transformers.pipeline("text-classification", path, device=device),
        scores,
    ),
}


@pytest.mark.parametrize("name", USES)
def test_the_objects_own_method_is_served_and_it_saves_as_before(folder, tmp_path, name):
    load, use = USES[name]
    model = load(folder, device="cpu")
    expected = use(model, NEW)
    twin = load(folder, device="cpu")
    use(twin, SEEN)  # a tokenizer saves the padding that it was last asked for
    twin.save_pretrained(str(tmp_path / "before"))
    handle = wavescope.accelerate(model, lambda: use(model, SEEN), budget_s=0.01, strict=True)
    model.save_pretrained(str(tmp_path / "after"))
    assert files(tmp_path / "after") == files(tmp_path / "before")
    np.testing.assert_allclose(use(model, NEW), expected, atol=1e-4)
    assert handle.report().served
    handle.save(tmp_path / "plan")
    fresh = load(folder, device="cpu")
    again = wavescope.accelerate(fresh, plan=tmp_path / "plan", strict=True)
    np.testing.assert_allclose(use(fresh, NEW), expected, atol=1e-4)
    assert again.report().served


def test_asking_once_for_hidden_states_costs_only_that_call(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    ids = torch.randint(len(WORDS), (2, 5))
    handle = wavescope.accelerate(model, lambda: model(input_ids=ids), budget_s=0.01)
    with pytest.warns(UserWarning, match="output_hidden_states differs.*it is True, and was left out"):
        assert len(model(ids, output_hidden_states=True).hidden_states) == 2
    found = model(ids)
    with originals():
        torch.testing.assert_close(found, model(ids), rtol=1e-4, atol=1e-4)
    assert handle.report().served == 1
    model.config.output_hidden_states = True
    with pytest.warns(UserWarning, match=r"config\.output_hidden_states has changed"):
        assert model(ids).hidden_states


def test_an_optimised_module_put_back_by_hand_says_why_it_is_not_used(folder):
    model = SentenceTransformer(folder, device="cpu")
    expected = model.encode(NEW)
    features = dict(model.tokenizer(SEEN, padding=True, return_tensors="pt"))
    model[0].model = wavescope.optimize(model[0].model, [features], budget_s=0.01)
    with pytest.warns(UserWarning, match="return_dict differs.*it is True, and was left out"):
        np.testing.assert_allclose(model.encode(NEW), expected, atol=1e-4)
    with pytest.raises(wavescope.WavescopeError, match=r"wavescope\.accelerate serves the modules inside"):
        wavescope.optimize(SentenceTransformer(folder, device="cpu"), [(features,)])
