import ast
import plistlib
import runpy
import tomllib
from collections import Counter

import pytest

from localchat.backends.builds import LLAMA_CPP
from localchat.backends.kernels import build
from tests.conftest import ROOT

INSTALL = runpy.run_path(str(ROOT / "packaging" / "install.py"))


@pytest.mark.parametrize(
    ("machine", "builds", "cuda"),
    [
        (("linux", "x86_64", False, ""), ["cpu", "cpu"], False),
        (("linux", "x86_64", False, "130"), ["cpu", "cpu"], False),
        (("linux", "x86_64", True, "124"), ["cu124"], True),
        (("linux", "x86_64", True, "128"), [], True),
        (("win32", "AMD64", True, ""), ["cu130", "cpu"], False),
        (("darwin", "arm64", False, ""), ["metal"], False),
    ],
)
def test_the_installer_picks_the_builds_for_the_machine(monkeypatch, machine, builds, cuda):
    monkeypatch.setattr("shutil.which", lambda name: None)
    plan = INSTALL["plan"](INSTALL["Machine"](*machine), True, lambda url: True)
    assert [index.rpartition("/")[2] for index in plan.indexes] == builds
    assert ("GGML_CUDA" in plan.cmake_args) == cuda


def test_the_installer_says_what_it_does_when_the_makers_wheels_are_out_of_reach():
    plan = INSTALL["plan"](INSTALL["Machine"]("linux", "x86_64", False, ""), True, lambda url: False)
    assert not plan.indexes
    assert ["several GB" in plan.notes[0], "compiled" in plan.notes[1]] == [True, True]


def test_the_installer_refuses_a_mac_that_torch_is_not_built_for():
    with pytest.raises(SystemExit, match="arm64 Python"):
        INSTALL["plan"](INSTALL["Machine"]("darwin", "x86_64", False, ""), False, lambda url: True)


def test_the_command_that_adds_llama_cpp_asks_for_what_the_extra_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["optional-dependencies"]["gguf"] == [LLAMA_CPP.strip('"')]


def test_the_launchd_file_parses_and_serves():
    job = plistlib.loads((ROOT / "packaging" / "localchat.plist").read_bytes())
    assert 'localchat" serve' in job["ProgramArguments"][-1]


def test_kernels_that_do_not_compile_raise_nothing_and_leave_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    (tmp_path / "broken.c").write_text("not C")
    failure = build.build(tmp_path / "lib")
    assert failure
    assert {file.name: file.read_text("utf-8") for file in tmp_path.glob("lib/*")} == {build.FAILURE.name: failure}


def test_no_two_classes_share_a_name():
    sources = [ast.parse(path.read_bytes()) for path in (ROOT / "localchat").rglob("*.py")]
    names = Counter(node.name for source in sources for node in ast.walk(source) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
