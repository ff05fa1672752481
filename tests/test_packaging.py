import ast
import os
import plistlib
import runpy
import subprocess
import sys
import tomllib
from collections import Counter

import pytest

from localchat.backends.builds import LLAMA_CPP_VERSION
from localchat.backends.kernels import build
from tests.conftest import ROOT

INSTALL = runpy.run_path(str(ROOT / "packaging" / "install.py"))


@pytest.mark.parametrize(
    ("machine", "build"),
    [
        (("linux", "x86_64", False), "cpu"),
        (("linux", "x86_64", True), None),
        (("win32", "AMD64", True), "cu130"),
        (("win32", "AMD64", False), None),
        (("darwin", "arm64", False), None),
    ],
)
def test_the_installer_picks_torchs_build_for_the_machine(machine, build):
    assert INSTALL["torch_build"](*machine) == build


def test_the_installer_refuses_a_mac_that_torch_is_not_built_for():
    with pytest.raises(SystemExit, match="arm64 Python"):
        INSTALL["torch_build"]("darwin", "x86_64", False)


@pytest.fixture
def install(tmp_path):
    """Runs the script with a pipx that installs nothing, and a `localchat` that echoes and then exits as told."""

    def command(path, script):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def run(*arguments, path=(), status=0):
        command(tmp_path / "my bin" / "localchat", f'echo "ran $*"; exit {status}')
        command(tmp_path / "other" / "localchat", "")
        command(tmp_path / "tools" / "pipx", f'echo "{tmp_path}/my bin"')
        command(tmp_path / "tools" / "nvidia-smi", "echo GPU 0")  # so that no index is asked
        env = {"PATH": os.pathsep.join(str(tmp_path / name) for name in ("tools", *path))}
        script = [sys.executable, ROOT / "packaging" / "install.py", *arguments]
        return subprocess.run(script, env=env, capture_output=True, text=True)

    if sys.platform == "win32":
        pytest.skip("needs sh")
    return run


def test_the_installer_ends_by_saying_what_to_run(install):
    done = install("--gguf", "--ask=-1 + 2?", path=["my bin"])
    assert (done.returncode, done.stdout) == (0, "ran install-gguf\nran ask -- -1 + 2?\n")
    assert "Run `localchat`" in done.stderr.splitlines()[-1]
    assert "PATH" not in done.stderr


@pytest.mark.parametrize(("path", "trouble"), [([], "not on your PATH"), (["other", "my bin"], "comes before it")])
def test_the_installer_gives_a_fix_for_the_path_that_works_even_when_a_step_fails(install, tmp_path, path, trouble):
    done = install("--gguf", "--ask", "Why?", path=path, status=3)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "ran ask -- Why?")
    assert trouble in done.stderr and "pipx ensurepath" in done.stderr
    fix = next(line for line in done.stderr.splitlines() if "export" in line)
    fixed = subprocess.run(f"{fix}; localchat", shell=True, env={"PATH": tmp_path / "other"}, capture_output=True)
    assert fixed.stdout == b"ran \n"


def test_the_command_that_adds_llama_cpp_installs_what_the_extra_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["optional-dependencies"]["gguf"][0].startswith(f"llama-cpp-python>={LLAMA_CPP_VERSION},")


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
