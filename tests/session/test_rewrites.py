import sys

import pytest
from msgspec import structs

from localchat.chats.records import SavedMessage, Stats
from localchat.documents.read import read_path
from localchat.errors import LocalchatError
from localchat.messages import Context, Message
from localchat.session.applying import plan, rewrites_of
from localchat.session.code import fenced_blocks
from localchat.session.questions import with_documents
from localchat.session.rewrites import attached_files, find_rewrites
from localchat.session.turn import Send, Turn

OLD = "def add(a, b):\n\treturn a - b\n\n\ndef double(x):  # café, déjà\n\treturn x * 2"
NEW = OLD.replace("a - b", "a + b")


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    (path := tmp_path / "src" / "calc.py").write_text(OLD + "\n", encoding="utf-8")
    return path


def reply(text, status="done", **context):
    return SavedMessage("assistant", text, status=status, stats=Stats(Context(999, **context), system_messages=0))


def chat(text=f"Fixed:\n```python\n{NEW}\n```\nEnjoy.", attached=("calc.py",), **how):
    return [with_documents("Fix it.", [read_path(name) for name in attached])[0], reply(text, **how)]


def found(branch):
    return {one.file.name: one.text for one in find_rewrites(branch[-1], attached_files(branch))}


def apply(branch):
    plan(branch, rewrites_of(branch)[0]).write()


@pytest.mark.parametrize(
    "text",
    [
        f"It was:\n```\n{OLD}\n```\nIt is now:\n```\n{NEW}\n```\nUse:\n```\nadd(1, 2)\n```",
        f'<file name="calc.py">\n{NEW}\n</file>',
        f"Here:\n<code>\n{NEW}\n</code>",
        f'```\n<file name="calc.py">\n{NEW}\n</file>\n```',
        f'<file name="calc.py">\n```python\n{NEW}\n```\n</file>',
    ],
)
def test_a_rewrite_is_found_however_the_model_frames_it(text):
    assert found(chat(text)) == {"calc.py": NEW}


@pytest.mark.parametrize("text", ["```\nreturn a + b\n```", f"```\n{OLD}\n```", "def add(a, b) and double(x) return"])
def test_a_snippet_a_copy_or_an_answer_is_no_rewrite(text):
    assert found(chat(text)) == {}


def test_each_file_of_a_folder_gets_its_own_block_and_prose_needs_no_fence(file):
    letter = "Deer Sir, " + " ".join(f"line {number} of the letter." for number in range(9))
    file.with_name("letter.txt").write_text(letter)
    fixed = letter.replace("Deer", "Dear")
    assert found(chat(f"```\n{fixed}\n```\n```\n{NEW}\n```", ["."])) == {"./letter.txt": fixed, "./calc.py": NEW}
    chatty = f"Sure! Here is the corrected text:\n\n{fixed}\n\nLet me know if you need more."
    assert found(chat(chatty, ["letter.txt"])) == {"letter.txt": fixed}


@pytest.mark.parametrize("frame", ["{}", "Here:\n```markdown\n{}\n```\nDone.", "````\n{}\n````"])
def test_a_text_with_fences_of_its_own_is_found_whole(file, frame):
    old = "# Titel\n\nInstall it with one command, like so:\n\n```\npip install x\n```\n\nThen run it."
    file.with_name("README.md").write_text(old)
    new = old.replace("Titel", "Title")
    assert found(chat(frame.format(new), ["README.md"])) == {"README.md": new}


@pytest.mark.parametrize(
    ("encoding", "mark", "line_end", "ending"),
    [
        ("utf-8", "", "\n", ""),
        ("utf-8", "\ufeff", "\r\n", "\n\n"),
        ("utf-16-be", "\ufeff", "\r\n", "\n"),
        ("cp1252", "", "\n", "\n"),
    ],
)
def test_writing_keeps_how_the_file_was_saved(file, encoding, mark, line_end, ending):
    def saved(text):
        return (mark + text + ending).replace("\n", line_end).encode(encoding)

    file.write_bytes(saved(OLD))
    apply(chat())
    assert file.read_bytes() == saved(NEW)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_writing_keeps_a_link_and_the_mode(file):
    file.chmod(0o750)
    file.with_name("link.py").symlink_to(file)
    apply(chat(attached=["link.py"]))
    assert file.with_name("link.py").is_symlink() and file.stat().st_mode & 0o777 == 0o750
    assert file.read_text(encoding="utf-8") == NEW + "\n"


def test_a_second_rewrite_may_follow_one_that_was_applied(file):
    apply(branch := chat())
    newer = NEW.replace("* 2", "+ x")
    apply([*branch, SavedMessage("user", "More."), reply(f"```\n{newer}\n```")])
    assert file.read_text(encoding="utf-8") == newer + "\n"


@pytest.mark.parametrize(
    ("how", "told"),
    [
        ({"shortened": (0,)}, "only an excerpt"),
        ({"shortened": (0,), "text": "No code."}, "only an excerpt"),
        ({"status": "stopped", "text": f"```\n{NEW[:-3]}"}, "cut before the end"),
        ({"text": f'<file name="calc.py">\n{NEW}'}, "cut before the end"),
        ({"text": f"```\n{NEW}\n# ... rest unchanged\n```"}, "leaves a part of calc.py out"),
        ({"text": "No code."}, "rewrites no attached file"),
        ({"text": "Run:\n```\npython calc.py\n```"}, "rewrites no attached file"),
        ({"text": f"It is fine:\n```\n{OLD}\n```\n```\n{'python calc.py; ' * 5}\n```"}, "rewrites no attached file"),
    ],
)
def test_a_reply_that_could_lose_text_is_refused(file, how, told):
    with pytest.raises(LocalchatError, match=told):
        apply(chat(**how))
    assert file.read_text(encoding="utf-8") == OLD + "\n"


def test_a_file_that_has_changed_is_refused_also_while_the_diff_is_shown(file):
    change = plan(branch := chat(), rewrites_of(branch)[0])
    file.write_text(mine := f"# mine\n{OLD}", encoding="utf-8")
    for attempt in change.write, lambda: apply(branch):
        with pytest.raises(LocalchatError, match="has changed since"):
            attempt()
    assert file.read_text(encoding="utf-8") == mine


def test_a_converted_file_is_never_replaced_by_its_text(file):
    file.with_name("page.html").write_text("<html><p>One two three four.</p></html>")
    with pytest.raises(LocalchatError, match="only the text of page"):
        apply(chat("```\nOne two three five.\n```", ["page.html"]))


def test_code_blocks_are_exact_and_say_whether_they_were_closed():
    reply = "1. Run:\n   ````md\n   ```\n   \ta\\*\n   ````\n\n```sh\nrm -r /tm"
    assert fenced_blocks(reply) == [("```\n\ta\\*\n", True), ("rm -r /tm\n", False)]


def test_a_reply_from_notes_on_a_file_is_refused(open_session, scripted):
    def condense(model, options, request, report):
        return structs.replace(request, messages=(Message("user", f"say:```\n{NEW}\n```"),))

    Turn(session := open_session()).run(Send("Fix it.", [read_path("calc.py")], rewrite=condense), lambda event: None)
    with pytest.raises(LocalchatError, match="only an excerpt"):
        apply(session.state.branch)
