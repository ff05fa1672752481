import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from localchat.tui import listing
from localchat.tui.completion import suggest
from localchat.tui.fuzzy import best_matches

FILES = (
    *("app/session/turn.py", "app/session/state.py", "app/session/returns.py", "tests/session/test_turn.py"),
    *("app/property.py", "users/bob/big_old_box.txt", "docs/my notes.md", "README", "README.md"),
    *(".env", "debug.log", "app/turn.log", "app/debugger.py", "build/turn.py", "../beside.txt"),
)


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    root = tmp_path / "up/here"
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    monkeypatch.chdir(root)


def offered(text):
    return [suggestion.label for suggestion in suggest(text, {})]


@pytest.mark.parametrize("typed", ["turnpy", "sesturn", "TURN", "ses/turn", "app/turnpy"])
def test_a_few_letters_find_a_file_anywhere_below(typed):
    found = offered(f"see @{typed}")
    assert found[0] == "app/session/turn.py" and "build/turn.py" not in found
    assert offered(f"/attach {typed}") == found


def test_names_and_word_starts_come_before_scattered_letters_and_shallow_before_deep():
    ranked = ["turnip.md", "a/turn.py", "a/b/turn.py", "a/myTurn.js", "tu/rn.c", "return.c", "tour_n.c", "tub/barn.c"]
    assert best_matches("turn", [*reversed(ranked), "nrut.py"]) == ranked


def test_a_folder_is_listed_without_hidden_and_ignored_files():
    assert offered("@") == ["app/", "docs/", "README", "README.md", "tests/", "users/"]
    assert offered("@app/") == ["app/debugger.py", "app/property.py", "app/session/"]


def test_a_hidden_or_ignored_file_is_found_by_its_name():
    assert offered("@.e")[0] == ".env"
    assert offered("@debug") == ["app/debugger.py"] and offered("@dbglog") == []
    assert offered("@debug.l") == ["debug.log"]
    assert offered("@bui")[0] == "build/" and offered("@build/") == ["build/turn.py"]


def test_paths_elsewhere_are_completed_a_folder_at_a_time(monkeypatch):
    up = Path.cwd().parent
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(up))
    for parent in "../", "~/", f"{up.as_posix()}/":
        assert offered(f"@{parent}") == [f"{parent}beside.txt", f"{parent}here/"]
        assert offered(f"@{parent}side") == [f"{parent}beside.txt"]
        assert offered(f"@{parent}turnpy") == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_links_and_odd_input_do_no_harm():
    Path("docs/up").symlink_to("../..")
    Path("docs/loop").symlink_to("loop")
    assert offered("@docs/") == ["docs/loop", "docs/my notes.md", "docs/up/"]
    assert offered("@docs/up/b") == ["docs/up/beside.txt"] and offered("@beside") == []
    for typed in "[^]\\", "\0/x", "nowhere/", "README/", "x" * 3000:
        assert offered(f"@{typed}") == []


@pytest.mark.parametrize(
    ("typed", "likely"),
    [
        *(
            (typed, True)
            for typed in ("", "app/", "RE", "doc", "app/pro", "turnpy", "turn.py", "ses/turn.py", "README")
        ),
        *((typed, False) for typed in ("property", "bob", "sesturn", "state.p", "app/turn", ".", "README.")),
    ],
)
def test_only_a_plain_match_is_likely(typed, likely):
    assert suggest(f"@{typed}", {})[0].is_likely == likely


def test_the_walk_is_bounded_and_a_folder_narrows_it(monkeypatch):
    monkeypatch.setattr(listing, "MAX_PATHS", 12)
    assert offered("@property") == ["app/property.py"] and offered("@bigold") == []
    assert offered("@users/bigold") == ["users/bob/big_old_box.txt"]


def test_a_listing_is_kept_for_a_while(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(listing, "time", SimpleNamespace(monotonic=lambda: now[0]))
    assert offered("@zebra") == []
    Path("docs/zebra.md").touch()
    assert offered("@zebra") == []
    now[0] += listing.KEPT_SECONDS + 1
    assert offered("@zebra") == ["docs/zebra.md"]
