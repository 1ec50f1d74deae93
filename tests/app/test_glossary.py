import pytest
from streamlit.testing.v1 import AppTest

from wavescope.resources import GLOSSARY
from wavescope_app.common.glossary import definitions, explain, explain_label


def test_help_is_the_manuals_row():
    [(names, meaning)] = definitions(["G", "L"]).items()
    assert f"| {names} | {meaning} |" in GLOSSARY.read_text()
    assert explain("L") == f"**G, L**: {meaning}"
    with pytest.raises(KeyError):
        explain("no such term")


def test_a_label_explains_only_the_terms_that_it_uses():
    assert explain_label("Mean waves", ["wave", "SM"]) == explain("wave")
    assert explain_label("waveform", ["wave"]) is None


def test_an_answer_is_text_with_help_beside_it():
    def page():
        from wavescope_app.common.display import answer

        answer("*a* wins.", "It needs one wave.", terms=["wave"])

    texts = AppTest.from_function(page, default_timeout=120).run().text
    assert [(text.value, text.help) for text in texts] == [
        ("*a* wins.", explain("wave")),
        ("It needs one wave.", ""),
    ]
