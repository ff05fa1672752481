"""A Jupyter notebook's cells and their text outputs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from localchat.documents import notation
from localchat.documents.decoding import decode
from localchat.documents.formats import Parsed

_COLORS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_EMBEDDED = re.compile(r"data:[\w/+.-]+;base64,[\w+/=]+")
_PICTURE = re.compile(r"image/|application/(pdf|vnd\.(plotly|vega|bokehjs_exec))")
_PLACEHOLDER = re.compile(r"<.*>|")  # the repr of an object that shows itself in another form


def parse_notebook(data: bytes) -> Parsed:
    """A file that is not a valid notebook, such as one with a merge conflict, is given as source."""
    source = decode(data)
    try:
        return "\n\n".join(_cells(json.loads(source, strict=False))), []
    except (ValueError, LookupError, TypeError, AttributeError):
        return source, ["it is not a valid notebook, so it is given as it is"]


def _cells(notebook: Any) -> Iterator[str]:
    # Version 3 has worksheets, and calls a code cell's source its input.
    cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
    metadata = notebook.get("metadata") or {}
    language = metadata.get("language_info", {}).get("name") or metadata.get("kernelspec", {}).get("language", "")
    for number, cell in enumerate(cells, 1):
        text = _joined(cell.get("source") or cell.get("input"))
        if text and cell["cell_type"] == "code":
            text = f"```{language}\n{text}\n```"
        if outputs := "\n".join(filter(None, map(_output, cell.get("outputs") or []))):
            text += f"\nOutput:\n{outputs}"
        if text:
            yield f"[Cell {number}]\n" + _EMBEDDED.sub(notation.picture(), text.lstrip("\n"))


def _output(output: Any) -> str:
    if "ename" in output:
        error = f"{output['ename']}: {output.get('evalue', '')}"
        traceback = _as_shown("\n".join(output.get("traceback", [])))
        return traceback if error in traceback else f"{traceback}\n{error}".lstrip()
    forms = output.get("data", {})
    plain = _as_shown(_joined(output.get("text") or forms.get("text/plain")))
    telling = "" if _PLACEHOLDER.fullmatch(plain) else plain
    if "png" in output or any(map(_PICTURE.match, forms)):
        return f"{notation.picture()}\n{telling}".rstrip()
    if telling:
        return telling
    if "text/html" in forms:
        from localchat.documents.html import html_text

        source = _joined(forms["text/html"])
        return html_text(source) or (notation.picture() if "<img" in source or "<svg" in source else plain)
    if "application/json" in forms:
        return json.dumps(forms["application/json"], ensure_ascii=False)
    return _joined(forms.get("text/markdown") or forms.get("text/latex")) or plain


def _joined(lines: str | list[str] | None) -> str:
    return "".join(lines or "").replace("\r\n", "\n").strip("\n").rstrip()


def _as_shown(text: str) -> str:
    """Without colors, and with only the last state of a progress bar."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in _COLORS.sub("", text).split("\n"))
