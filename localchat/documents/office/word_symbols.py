"""Characters that Word stores as places in a symbol font. Left out, they would turn 5 ± 2 µg into 5 2 g."""

from localchat.documents import notation
from localchat.documents.office.package import Element, attribute

# Whether each of the boxes that forms draw is ticked.
_BOXES: dict[tuple[str | None, str], bool] = {
    **{("Wingdings", code): code in ("78", "FD", "FE") for code in ("6F", "71", "72", "A8", "78", "FD", "FE")},
    **{("Wingdings 2", code): code != "A3" for code in ("A3", "52", "53", "54")},
}
# The Symbol font, in stretches by their first place. The rest of it is pieces of tall brackets.
_SYMBOL_STRETCHES = {
    0x20: " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
    0xA0: "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…|—↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑",
    0xF1: "⟩∫",
}
_SYMBOL = {
    base + place: character
    for first, stretch in _SYMBOL_STRETCHES.items()
    for place, character in enumerate(stretch, first)
    for base in (0, 0xF000)  # Word writes either
}


def write_symbols(root: Element) -> None:
    for font in root.iter("{*}rFonts"):
        if attribute(font, "ascii") == "Symbol":
            for text in font.getparent().itersiblings("{*}t"):
                text.text = (text.text or "").translate(_SYMBOL)
    for hyphen in root.iter("{*}noBreakHyphen"):
        hyphen.tag, hyphen.text = hyphen.tag.replace("noBreakHyphen", "t"), "-"
    for symbol in root.iter("{*}sym"):
        if text := _text(attribute(symbol, "font"), (attribute(symbol, "char") or "")[-2:].upper()):
            symbol.tag, symbol.text = symbol.tag.removesuffix("sym") + "t", text


def _text(font: str | None, code: str) -> str:
    if (font, code) in _BOXES:
        return notation.checkbox(_BOXES[font, code])
    return _SYMBOL.get(int(code or "0", 16), "") if font == "Symbol" else ""
