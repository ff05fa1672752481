"""The built-in `files` server: it lists, searches and reads the working folder, and changes nothing."""

import re
import threading
from itertools import islice
from pathlib import Path
from typing import Any

from localchat.documents.errors import UnreadableError
from localchat.documents.read import Document
from localchat.documents.tree import depth_of, is_folder
from localchat.messages import Tool
from localchat.tools.base import MAX_RESULT_CHARS, ToolError, ToolOutput
from localchat.tools.file_search import FileSearch
from localchat.tools.working_folder import WorkingFolder, quoted, shown

MAX_LISTED = 200
_NOTES_CHARS = 2000  # of a result, kept for saying what was left out


def _tool(name: str, description: str, required: list[str], **types: str) -> Tool:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    return Tool(name, description, {"type": "object", "properties": properties, "required": required})


_TOOLS = [
    _tool("list_files", 'List the files in a folder. The top folder is ".".', [], path="string"),
    _tool("search_files", "Find a word in the names and text of files.", ["query"], query="string", path="string"),
    _tool("read_file", "Read a file.", ["path"], path="string", start_line="integer", end_line="integer"),
]


class FileTools:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def tools(self, cancelled: threading.Event) -> list[Tool]:
        return list(_TOOLS)

    def call(self, name: str, arguments: dict[str, Any], cancelled: threading.Event, sees: bool = False) -> ToolOutput:
        return ToolOutput(self._run(name, arguments, cancelled))

    def _run(self, name: str, arguments: dict[str, Any], cancelled: threading.Event) -> str:
        folder = WorkingFolder(self._root, cancelled)
        folder.check_cancelled()
        _check_names(name, arguments)
        path = _text(arguments, "path")
        if name == "list_files":
            return _list(folder, folder.locate(path))
        if name == "search_files":
            return _search(folder, _text(arguments, "query"), folder.locate(path))
        if not path:
            raise ToolError('read_file needs a path, such as {"path": "notes.txt"}. list_files gives the paths.')
        start, end = _line(arguments, "start_line"), _line(arguments, "end_line")
        return _lines_of(_read(folder, folder.locate(path)), start or 1, end)

    def close(self, hurry: bool = False) -> None:
        """It holds nothing between calls."""


def _check_names(name: str, arguments: object) -> None:
    tool = next((tool for tool in _TOOLS if tool.name == name), None)
    if tool is None:
        raise ToolError(f"There is no tool {quoted(name)}. Use one of {', '.join(tool.name for tool in _TOOLS)}.")
    known = tool.parameters["properties"]
    if not isinstance(arguments, dict):
        raise ToolError(f"The arguments must be a JSON object. {name} takes {', '.join(known)}.")
    if unknown := [key for key in arguments if key not in known]:
        raise ToolError(f"{name} has no argument {quoted(unknown[0])}. Call it again with only {', '.join(known)}.")


def _text(arguments: dict[str, Any], name: str) -> str:
    value = arguments.get(name)
    if value is not None and not isinstance(value, str):
        raise ToolError(f'{name} must be one string. Call again with it in quotes: {{"{name}": "..."}}.')
    return value if value and value.strip() else ""


def _line(arguments: dict[str, Any], name: str) -> int | None:
    """None for no bound, which models also write as 0, -1 or ""."""
    value = arguments.get(name)
    if value is None or (text := str(value).strip().removesuffix(".0")) in ("", "0", "-1"):
        return None
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise ToolError(f"{name} must be a line number, counted from 1. Give one, or leave it out.")
    return int(text)


def _list(folder: WorkingFolder, top: str) -> str:
    """As many whole levels as fit."""
    if not is_folder(top):
        return f"{shown(top)}\n[This is a file. read_file gives its text.]"
    paths = list(islice(folder.tree.walk(top), MAX_LISTED + 1))
    notes = []
    if len(paths) > MAX_LISTED:
        if levels := [path for path in paths if depth_of(path) < depth_of(paths[-1])]:
            paths, notes = levels, ["[Deeper files are left out. Call list_files with a subfolder as path.]"]
        else:
            paths = paths[:MAX_LISTED]
            notes = [f"[Only the first {MAX_LISTED} names are listed. Call search_files to find another by its name.]"]
    return "\n".join([*map(shown, sorted(paths)), *notes]) or "The folder has no files, or only hidden or ignored ones."


def _search(folder: WorkingFolder, query: str, path: str) -> str:
    if not (query := query.strip()) or "\n" in query:
        raise ToolError('search_files needs a query of one line, such as {"query": "budget"}.')
    search = FileSearch(folder, query)
    return search.in_folder(path) if is_folder(path) else search.in_file(path, _read(folder, path).text)


def _read(folder: WorkingFolder, path: str) -> Document:
    if is_folder(path):
        raise ToolError(f"{quoted(path or '.')} is a folder. Call list_files to see its files, and read one of those.")
    try:
        return folder.read(path)
    except (UnreadableError, OSError) as error:
        cause = error.cause if isinstance(error, UnreadableError) else error.strerror
        raise ToolError(f"Cannot read {quoted(path)}: {cause}. Try another file.") from None


def _lines_of(document: Document, start: int, end: int | None) -> str:
    if not document.text:
        return "The file is empty."
    lines = document.text.removesuffix("\n").split("\n")
    if start > len(lines):
        raise ToolError(f"The file ends at line {len(lines)}. Give a start_line from 1 to {len(lines)}.")
    if end is not None and end < start:
        raise ToolError(f"end_line is before start_line. Give an end_line of {start} or more, or leave it out.")
    text, notes = "\n".join(lines[start - 1 : end]), []
    if len(text) > (room := MAX_RESULT_CHARS - _NOTES_CHARS):
        whole_lines = text[:room].rpartition("\n")[0]
        text = whole_lines or text[:room]
        if not whole_lines:
            notes.append("The last line is cut short. Call search_files to find text in the rest of it.")
    last = start + text.count("\n")
    if start > 1 or last < len(lines):
        more = f" For more, call read_file with start_line {last + 1}." * (last < len(lines))
        notes.append(f"Lines {start}-{last} of {len(lines)}.{more}")
    return "\n".join([text, *(f"[{note}]" for note in (*notes, *document.notes))])[:MAX_RESULT_CHARS]
