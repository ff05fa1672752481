import json

import pytest

from localchat.documents.read import read_bytes
from tests.documents.samples import FILES, text_of


def test_a_notebook_is_its_cells_and_outputs():
    assert text_of((FILES / "rain.json").read_bytes(), "rain.ipynb") == (
        '[Cell 1]\n# Rainfall\n\n[Cell 2]\n```\nrain = [3, 9, 6]\nprint("mean", sum(rain) / 3)\nplot(rain)\n```\n'
        "Output:\nmean 6.0\n[Picture]"
    )


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ({"ename": "KeyError", "evalue": "1", "traceback": ["\x1b[31mline 2\x1b[0m"]}, "line 2\nKeyError: 1"),
        ({"text": ["10%\r", "100%\n"]}, "100%"),
        ({"data": {"text/plain": "<HTML object>", "text/html": ["<p>Done</p>"]}}, "Done"),
        ({"data": {"text/plain": ["   a\n", "0  1"], "text/html": "<table>"}}, "   a\n0  1"),
        ({"data": {"image/svg+xml": "<svg/>"}}, "[Picture]"),
        ({"data": {"application/vnd.plotly.v1+json": {"data": []}}}, "[Picture]"),
        ({"data": {"text/plain": "<HTML object>", "text/html": "<img src='data:,'>"}}, "[Picture]"),
    ],
)
def test_an_output_is_text(output, text):
    cells = [{"cell_type": "code", "source": []}, {"cell_type": "code", "source": "f()", "outputs": [output]}]
    notebook = json.dumps({"cells": cells, "metadata": {"language_info": {"name": "python"}}})
    assert text_of(notebook, "a.ipynb") == f"[Cell 2]\n```python\nf()\n```\nOutput:\n{text}"


def test_a_picture_inside_markdown_leaves_a_mark():
    notebook = json.dumps({"cells": [{"cell_type": "markdown", "source": "![hen](data:image/png;base64,AAAA==)"}]})
    assert text_of(notebook, "a.ipynb") == "[Cell 1]\n![hen]([Picture])"


def test_a_broken_notebook_is_given_as_it_is():
    document = read_bytes(b'{"cells": [\n<<<<<<< HEAD', "a.ipynb")
    assert document.text == '{"cells": [\n<<<<<<< HEAD'
    assert document.notes == ("a.ipynb: it is not a valid notebook, so it is given as it is",)
