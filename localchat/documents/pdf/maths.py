"""Writes out raised, lowered and stacked text, which would otherwise run together: 10 cubed as 103."""

import math

from msgspec.structs import replace

from localchat.documents import notation
from localchat.documents.pdf.rules import Rule
from localchat.documents.pdf.words import Word, joined

_MAX_BAR_POINTS = 200


def with_roots(words: list[Word], horizontal: list[Rule]) -> list[Word]:
    """Puts brackets around what is under the bar of a root sign. Inner roots come first."""
    for index in reversed([index for index, word in enumerate(words) if word.text.endswith("√")]):
        sign = words[index]
        bars = [rule for rule in horizontal if abs(rule.start - sign.right) < 0.3 * sign.size]
        bar = min((rule for rule in bars if -0.3 < (rule.at - sign.baseline) / sign.size < 2.5), default=None)
        if bar is None:
            continue
        # A rule that passes under the sign is the bar of a fraction that the root is on top of.
        floor = max((rule.at for rule in horizontal if rule.at < bar.at and rule.covers(sign.left)), default=-math.inf)
        end = index + 1
        while end < len(words) and bar.covers(words[end].middle) and floor < words[end].baseline < bar.at:
            end += 1
        if under := words[index + 1 : end]:
            inner = with_scripts(with_fractions(under, [rule for rule in horizontal if rule.at < bar.at]))
            text = f"{sign.text}({' '.join(joined(inner).split())})"
            root = replace(sign, text=text, right=bar.end, baseline=inner[0].baseline, size=inner[0].size)
            words = [*words[:index], root, *words[end:]]
    return words


def with_fractions(words: list[Word], horizontal: list[Rule]) -> list[Word]:
    """A fraction is a bar as wide as the wider of two texts, which are centered on it and read one after the other."""
    for bar in (rule for rule in horizontal if rule.end - rule.start < _MAX_BAR_POINTS):
        near = [
            index
            for index, word in enumerate(words)
            if bar.covers(word.left) and bar.covers(word.right) and -1.4 < (word.baseline - bar.at) / word.size < 1.1
        ]
        if len(near) < 2 or near[-1] - near[0] >= len(near):
            continue
        parts = words[near[0] : near[-1] + 1]
        over, under = [w for w in parts if w.baseline > bar.at], [w for w in parts if w.baseline <= bar.at]
        if over and under and _fits(bar, over, under) and not _runs_on(words, near[0], near[-1]):
            size = max(word.size for word in parts)
            text = f"{_term(over)}/{_term(under)}"
            fraction = Word(text, " ", bar.start, bar.end, bar.at - 0.3 * size, size)
            for index in (near[0] - 1, near[-1] + 1):
                if 0 <= index < len(words) and words[index].is_level_with(fraction):
                    fraction.baseline, fraction.size = words[index].baseline, words[index].size
                    if index > near[0]:
                        words[index].before = " " * (words[index].text[:1].isalnum() or bool(words[index].before))
            if not near[0] or not words[near[0] - 1].is_level_with(fraction):
                fraction.before = "\n"
            words = [*words[: near[0]], fraction, *words[near[-1] + 1 :]]
    return words


def _fits(bar: Rule, over: list[Word], under: list[Word]) -> bool:
    spans = [(min(word.left for word in part), max(word.right for word in part)) for part in (over, under)]
    size = over[0].size
    centered = all(abs(left + right - bar.start - bar.end) < 0.4 * size for left, right in spans)
    return centered and bar.end - bar.start - max(right - left for left, right in spans) < 0.6 * size


def _runs_on(words: list[Word], first: int, last: int) -> bool:
    """Underlined words have others on their own baselines, or, as a heading does, no text around them."""
    around = [(words[i], words[j]) for i, j in ((first - 1, first), (last + 1, last)) if 0 <= i < len(words)]
    alone = not any(abs(other.baseline - own.baseline) < own.size for other, own in around)
    wordy = any(len(word.text) > 3 and word.text.isalpha() for word in words[first : last + 1])
    return (alone and wordy) or any(abs(other.baseline - own.baseline) < 0.1 * own.size for other, own in around)


def _term(words: list[Word]) -> str:
    text = " ".join(word.text for word in with_scripts(words))
    return text if text.isalnum() and (text.isdigit() or len(text) == 1 or text.isalpha()) else f"({text})"


def with_scripts(words: list[Word]) -> list[Word]:
    """Each script becomes a part of the word that it belongs to."""
    result: list[Word] = []
    index = 0
    while index < len(words):
        word, base = words[index], result[-1] if result else None
        index += 1
        if not base or not (mark := _mark(base, word)):
            result.append(word)
            continue
        parts = [word]
        while index < len(words) and _continues(parts[-1], words[index], base):
            parts.append(words[index])
            index += 1
        text = word.text + "".join(" " * (part.before == " ") + part.text for part in parts[1:])
        right, following = max(base.right, parts[-1].right), ""
        if index < len(words) and (after := words[index]).is_level_with(base) and after.left > right - base.size:
            # PDFium takes the way back to the baseline for a new line.
            after.before = " " * (after.left - right > 0.15 * base.size)
            following = "" if _mark(replace(base, right=right), after) else after.before + after.text
        space = " " * (word.left - base.right > 0.2 * base.size)  # it may belong to the next word, as in an isotope
        result[-1] = replace(base, text=base.text + space + notation.script(mark, text, following), right=right)
    return result


def _mark(base: Word, word: Word) -> str:
    rise, gap = (word.baseline - base.baseline) / base.size, (word.left - base.right) / base.size
    scale = word.size / base.size
    if not (base.upright and word.upright and 0.4 < scale < 1.01 and word.left > base.left and -1.5 < gap < 0.4):
        return ""
    if scale > 0.9 and (abs(gap) > 0.1 or abs(rise) < 0.2):  # the words of a scan are never quite level
        return ""
    return notation.SUPERSCRIPT if 0.15 < rise < 0.75 else notation.SUBSCRIPT if -0.55 < rise < -0.07 else ""


def _continues(last: Word, word: Word, base: Word) -> bool:
    level = abs(word.baseline - last.baseline) < 0.05 * base.size and abs(word.size - last.size) < 0.05 * base.size
    return level and -0.2 < (word.left - last.right) / base.size < 0.6
