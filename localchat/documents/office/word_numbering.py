"""The list labels that anydoc gets wrong: lists that carry on from each other, and formats that it writes as digits."""

import re
from collections.abc import Sequence

from localchat.documents.office.package import Element, OfficePackage, attribute

_RUSSIAN = "абвгдежзиклмнопрстуфхцчшщыэюя"
_CHINESE = ("", *"一二三四五六七八九")
_CHINESE_NUMBERS = [
    ("", "十", *(digit + "十" for digit in _CHINESE[2:]))[number // 10] + _CHINESE[number % 10]
    for number in range(1, 100)
]
# By Word's name for a format, its labels from 1 on. Past their end, the number is written in digits.
_LABELS: dict[str | None, Sequence[str]] = {
    "decimalZero": [f"{number:02}" for number in range(1, 10)],
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "decimalEnclosedCircleChinese": "①②③④⑤⑥⑦⑧⑨⑩",
    "russianLower": _RUSSIAN,
    "russianUpper": _RUSSIAN.upper(),
    "chineseCounting": _CHINESE_NUMBERS,
    "chineseCountingThousand": _CHINESE_NUMBERS,
    "japaneseCounting": _CHINESE_NUMBERS,
}
# anydoc counts, and puts the number in the label's template. There it is wrapped in noncharacters, to be found again.
_WRAPPED = re.compile(r"\ufdd0(\w+):(\d+)\ufdd1")


def prepare_numbering(package: OfficePackage, roots: list[Element]) -> None:
    """`roots` are the loaded parts whose paragraphs or styles refer to lists."""
    for name in package.names(r"word/numbering\.xml"):
        numbering = package.load(name)
        _join_lists(numbering, roots)
        for definition in numbering.iter("{*}abstractNum"):
            _wrap_numbers(definition)
        package.save(name, numbering)


def with_labels(text: str) -> str:
    def label(found: re.Match[str]) -> str:
        labels, number = _LABELS.get(found[1], ""), int(found[2])
        return labels[number - 1] if 0 < number <= len(labels) else found[2]

    return _WRAPPED.sub(label, text)


def _join_lists(numbering: Element, roots: list[Element]) -> None:
    """Word counts the lists that share a definition as one, unless they override it."""
    first_by_definition: dict[str | None, str | None] = {}
    joined = {
        (key := attribute(entry, "numId")): first_by_definition.setdefault(
            attribute(entry.find("{*}abstractNumId"), "val"), key
        )
        for entry in numbering.iterfind("{*}num")
        if entry.find("{*}lvlOverride") is None
    }
    for root in roots:
        for reference in root.iter("{*}numId"):
            for key, value in reference.items():
                reference.set(key, joined.get(value) or value)


def _wrap_numbers(definition: Element) -> None:
    levels = definition.findall("{*}lvl")
    formats = {f"%{number}": attribute(level.find("{*}numFmt"), "val") for number, level in enumerate(levels, 1)}
    for level in levels:
        # Legal numbering is all in digits, as in Section 1.01.
        allowed = ("decimalZero",) if level.find("{*}isLgl") is not None else _LABELS
        for template in level.iterfind("{*}lvlText"):
            for key, text in template.items():
                for place, name in formats.items():
                    if name in allowed:
                        text = text.replace(place, f"\ufdd0{name}:{place}\ufdd1")
                template.set(key, text)
