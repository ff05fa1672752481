"""How a reply changes an attached file."""

from collections.abc import Sequence

from textual.content import Content

from localchat.chats.records import SavedMessage
from localchat.session.rewrites import attached_files, diff_lines, diff_size, find_rewrites
from localchat.tui.render.lines import MUTED, Line, button, one_line, panel, plain, spread, wrap

_FOLDED_ROWS = 12
_COLORS = {"+": "$text-success", "-": "$text-error", "@": "$text-secondary"}


def colored(diff: Sequence[str]) -> Content:
    return Content("\n").join(plain(line.expandtabs(4), _COLORS.get(line[0], MUTED)) for line in diff)


def rewrite_lines(reply: SavedMessage, questions: Sequence[SavedMessage], width: int) -> list[Line]:
    """The start of each diff. `questions` are those before the reply that have files."""
    lines = []
    for rewrite in find_rewrites(reply, attached_files(questions)):
        if not rewrite.is_whole:
            continue
        name, diff = rewrite.file.name, diff_lines(rewrite.file.text, rewrite.text)
        title = one_line(f"Rewrites {name}", "bold") + plain(f"  {diff_size(diff)}", MUTED)
        head = Line.of(spread(title, button("/apply", "apply", name, "bold $text-primary"), width - 2))
        rows = wrap(colored(diff[: _FOLDED_ROWS + 1]), width - 2)
        if len(rows) > _FOLDED_ROWS:
            rows[_FOLDED_ROWS - 1 :] = [Line.of(button("▸ show all of the diff", "apply", name))._replace(end=0)]
        lines += [Line(), *panel([head._replace(end=0), *rows], width, "on $surface")]
    return lines
