"""Choosing llama.cpp's build, checking it by running it, and what is said when one dies."""

import os
import signal
import sys
import zipfile
from pathlib import Path

import llama_cpp
import numpy as np
import pytest
from click.testing import CliRunner

from localchat import hardware
from localchat.backends.builds import LLAMA_CPP_VERSION, IllegalInstructionError
from localchat.backends.gguf import cuda_runtime
from localchat.backends.kernels.verdicts import Verdict
from localchat.cli.doctor import build_advice, build_problems
from localchat.cli.install_gguf import install_gguf
from localchat.errors import ModelError
from localchat.hardware import Gpu, Machine
from localchat.install import choice, installer, trial
from localchat.install.choice import Candidate, Toolchain
from localchat.install.probe import Build, probe_build
from localchat.messages import LoadOptions, ModelSpec
from localchat.models.isolated import run_isolated
from localchat.server.crashes import explain_crash
from tests.conftest import ROOT, run

NVIDIA, RADEON, APPLE = Gpu("cuda", "RTX", 1, 1), Gpu("gpu", "Radeon", 1, 1), Gpu("mps", "M2", 1, 1, True)
IRIS = Gpu("gpu", "Iris", 1, 1, True)
DIES = "import os, signal; os.kill(os.getpid(), signal.SIGILL)"
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


@pytest.mark.parametrize(
    ("gpu", "tools", "tried"),
    [
        (NVIDIA, Toolchain("linux", torch_cuda=13), "cu130 vulkan cpu"),
        (NVIDIA, Toolchain("win32", torch_cuda=12, driver_cuda=13), "cu124 vulkan cpu"),
        (NVIDIA, Toolchain("linux", torch_cuda=13, driver_cuda=12), "vulkan cpu"),
        (NVIDIA, Toolchain("linux"), "vulkan cpu"),
        (NVIDIA, Toolchain("linux", compiler=True, nvcc=12, torch_cuda=13), "cu130 cu124 +cuda vulkan +cpu cpu +cpu"),
        (RADEON, Toolchain("linux", compiler=True, glslc=True, nvcc=13), "vulkan +vulkan +cpu cpu +cpu"),
        (IRIS, Toolchain("win32", compiler=True), "vulkan cpu +cpu +cpu"),
        (APPLE, Toolchain("darwin", compiler=True), "metal +metal cpu +cpu +cpu"),
        (None, Toolchain("linux", torch_cuda=13, nvcc=13), "cpu"),
    ],
)
def test_builds_go_from_the_gpus_to_the_cpus(gpu, tools, tried):
    """A plus marks one that is compiled."""
    assert " ".join(c.wheel or f"+{c.kind}" for c in choice.candidates(gpu, tools) if not c.obstacle) == tried


def test_the_last_resort_uses_only_instructions_that_the_cpu_has():
    flags = choice.candidates(None, Toolchain("linux", frozenset({"SSE42", "AVX"})))[-1].cmake_args.split()
    assert flags == [f"-DGGML_{name}=off" for name in ("NATIVE", "METAL", "AVX2", "BMI2", "FMA", "F16C")]


@pytest.mark.parametrize(
    ("files", "major"),
    [
        ("nvidia/cu13/lib/libcudart.so.13 nvidia/cu13/lib/libcublasLt.so.13 nvidia/cu13/lib/libcublas.so.13", 13),
        ("nvidia/cuda_runtime/lib/libcudart.so.12 nvidia/cublas/lib/libcublas.so.12", 12),
        ("torch/lib/cudart64_13.dll torch/lib/cublasLt64_13.dll torch/lib/cublas64_13.dll", 13),
    ],
)
def test_torchs_cuda_libraries_are_found_and_loaded_in_order(tmp_path, monkeypatch, files, major):
    paths, loaded = [tmp_path / name for name in files.split()], []
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        patch.setattr("ctypes.CDLL", loaded.append)
        cuda_runtime.load_cuda_runtime()
        assert (cuda_runtime.cuda_major(), loaded) == (major, list(map(str, paths)))


def fake_llama_cpp(folder, code):
    (folder / "llama_cpp").mkdir()
    (folder / "llama_cpp" / "__init__.py").write_text(code)
    return folder


@needs_signals
@pytest.mark.parametrize(
    ("code", "error"),
    [
        (DIES, "it died of an illegal instruction"),
        ("raise OSError('[WinError -1073741795] Windows Error 0xc000001d')", "it died of an illegal instruction"),
        ("import os; os.abort()", "it crashed with SIGABRT"),
        ("raise RuntimeError(\"Failed to load shared library 'x': libcudart.so.13: absent\")", "libcudart.so.13"),
    ],
)
def test_a_build_that_dies_or_does_not_load_says_why(tmp_path, code, error):
    assert probe_build("gguf", lambda _: None, fake_llama_cpp(tmp_path, code)).error.startswith(error)


@pytest.mark.parametrize("fault", [np.nan, 0, -1])
def test_a_gpu_that_computes_wrongly_fails(monkeypatch, fault):
    logits = trial._logits
    monkeypatch.setattr(trial, "_logits", lambda path, device: logits(path, "cpu") * (1 if device == "cpu" else fault))
    with pytest.raises(ModelError, match="on the GPU are wrong"):
        trial.compute_on(["gpu", "cpu"])


@pytest.fixture
def install(monkeypatch):
    """Runs the command with a pip whose wheels hold their own names. Returns its output, and what it installed."""

    def invoke(*arguments, gpu=NVIDIA, **builds):
        installed = []

        def pip(verb, *options, **variables):
            name = variables.get("PIP_FIND_LINKS", "compiled/x/").split("/")[-3]
            if verb == "install":
                installed.append(zipfile.Path(options[-1], "name").read_text())
            elif name in builds:
                with zipfile.ZipFile(Path(options[1].partition("=")[2], "llama.whl"), "w") as wheel:
                    wheel.writestr("name", name)
                    if builds[name] is builds["current"]:
                        for path in Path(llama_cpp.__file__).parent.glob("lib/*ggml-cpu*"):
                            wheel.write(path, f"llama_cpp/lib/{path.name}")
            return True

        def probe(_backend, _report, unpacked=None):
            return builds[(unpacked / "name").read_text() if unpacked else "current"]

        monkeypatch.setattr(installer, "_pip", pip)
        monkeypatch.setattr(installer, "probe_build", probe)
        monkeypatch.setattr(hardware, "find_gpu", lambda: gpu)
        monkeypatch.setattr(choice, "find_toolchain", lambda: Toolchain("linux", torch_cuda=13))
        return CliRunner().invoke(install_gguf, arguments, catch_exceptions=False).output, installed

    return invoke


def working(*devices, **rest):
    return Build(LLAMA_CPP_VERSION, [*devices, "cpu"], **rest)


BROKEN = Build("", [], "it died")


def test_the_first_build_that_computes_on_the_gpu_is_installed(install):
    said, installed = install(current=working(), cu130=working(why_no_gpu="old driver"), vulkan=working("gpu"))
    assert installed == ["vulkan"]
    assert "no GPU that CUDA can use (old driver)" in said and "on the RTX" in said


def test_the_cpu_is_the_last_step_and_the_idle_gpu_is_named(install):
    said, installed = install(current=BROKEN, cu130=BROKEN._replace(), cpu=working())
    assert installed == ["cpu"]
    assert all(part in said for part in ("Not used: it died", "vulkan/llama-cpp-python/ cannot be", "RTX sits idle"))


def test_a_build_without_avx2_is_announced(install):
    said, installed = install(current=BROKEN, cu130=working("cuda", lacks_avx2=True))
    assert installed == ["cu130"] and "AVX2" in said and "install-gguf vulkan" in said


@pytest.mark.parametrize(("version", "installed"), [(LLAMA_CPP_VERSION, []), ("0.3.1", ["cpu"])])
def test_the_installed_build_stays_if_nothing_better_works(install, version, installed):
    assert install(current=Build(version, ["cpu"]), vulkan=BROKEN, cpu=working())[1] == installed


def test_a_build_without_libmtmd_is_replaced_but_never_by_a_slower_one(install):
    current = working("cuda", lacks_mtmd=True)
    assert install(current=current, cu130=working("cuda"))[1] == ["cu130"]
    assert install(current=working(lacks_mtmd=True), cpu=working())[1] == ["cpu"]
    with pytest.raises(ModelError, match="the installed one stays"):
        install(current=current, cu130=current._replace(), vulkan=working("gpu"), cpu=working())


@pytest.mark.parametrize(("cached", "builds"), [("libmtmd.so", 1), ("libllama.so", 2)])
def test_a_wheel_in_pips_cache_is_taken_only_with_libmtmd(tmp_path, monkeypatch, cached, builds):
    cmake_args = []

    def pip(*options, **variables):
        cmake_args.append(variables["CMAKE_ARGS"])
        with zipfile.ZipFile(tmp_path / "llama.whl", "x") as wheel:
            wheel.writestr("llama_cpp/mtmd_cpp.py", "")
            wheel.writestr(f"llama_cpp/lib/{'libmtmd.so' if '--no-cache-dir' in options else cached}", "")

    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    monkeypatch.setattr(installer, "_pip", pip)
    assert zipfile.Path(installer._fetch(Candidate("cpu"), "", tmp_path), "llama_cpp/lib/libmtmd.so").exists()
    assert cmake_args == [""] * builds


def test_a_build_that_crashed_is_not_installed_again_though_it_passes(install):
    crashed = working("cuda")
    assert install("--replace", current=crashed, cu130=crashed, vulkan=working("gpu"))[1] == ["vulkan"]


def test_a_named_kind_has_no_fallback(install):
    with pytest.raises(ModelError, match="none was installed"):
        install("vulkan", current=working(), vulkan=working(), cpu=working())


def test_pip_takes_a_prebuilt_wheel_from_the_makers_alone(tmp_path, monkeypatch):
    name = f"llama_cpp_python-{LLAMA_CPP_VERSION}"
    for build, place in (("", "index/vulkan/llama-cpp-python"), ("-9", "elsewhere")):  # pip prefers a build number
        (tmp_path / place).mkdir(parents=True)
        with zipfile.ZipFile(tmp_path / place / f"{name}{build}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.dist-info/METADATA", f"Name: llama_cpp_python\nVersion: {LLAMA_CPP_VERSION}")
            wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "elsewhere"))
    found = installer._fetch(Candidate("vulkan", "vulkan"), (tmp_path / "index").as_uri(), tmp_path / "got")
    assert found.name == f"{name}-py3-none-any.whl"


@pytest.mark.parametrize(
    ("gpu", "llama_cpp", "problems", "advice"),
    [
        (NVIDIA, working(), ["download.pytorch.org/whl/cu", "CUDA wheel (cu130)"], []),
        (NVIDIA, working("cuda", lacks_avx2=True), ["download.pytorch.org/whl/cu"], ["AVX2"]),
        (APPLE, working(), ["--force-reinstall", "Metal wheel"], []),
        (RADEON, working(), ["Vulkan wheel first: localchat install-gguf"], []),
        (RADEON, None, ["Radeon sits idle: torch cannot use it"], []),
        (RADEON, working("gpu"), [], []),
        (IRIS, working(), [], ["Iris sits idle"]),
        (IRIS, BROKEN, ["it died. Replace it: localchat install-gguf"], []),
        (None, working(), [], []),
        (None, working(lacks_mtmd=True), [], ["cannot see images. To add it: localchat install-gguf"]),
    ],
)
def test_doctor_gives_the_command_for_an_idle_gpu_or_a_broken_build(monkeypatch, gpu, llama_cpp, problems, advice):
    monkeypatch.setattr(choice, "find_toolchain", lambda: Toolchain("linux", torch_cuda=13))
    machine = Machine("any", "any", 4, 1, 1, gpu)
    builds = {"torch": Build("2", ["cpu"])} | ({"llama.cpp": llama_cpp} if llama_cpp else {})
    for findings, parts in ((build_problems, problems), (build_advice, advice)):
        assert all(part in " ".join(found) for found, part in zip(findings(machine, builds), parts, strict=True))


@needs_signals
def test_an_illegal_instruction_in_a_worker_gives_the_command_that_replaces_its_build(scripted, monkeypatch, tmp_path):
    (tmp_path / "dying.py").write_text(DIES)
    monkeypatch.setenv("LOCALCHAT_WORKER", "dying")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (ROOT, tmp_path))))
    done = run("ask", "hello")
    assert (done.returncode, done.stderr.count("illegal instruction")) == (1, 1)
    assert "Replace it with" in done.stderr and "Try again" not in done.stderr


@pytest.mark.parametrize("status", [-signal.SIGILL, 0xC000001D])
def test_an_illegal_instruction_is_put_down_to_our_kernels_only_during_their_check(status):
    model = ModelSpec("m", "/m.gguf", "gguf", "q8_0")
    Verdict("m", model.path, "", checked=True).save()
    with pytest.raises(IllegalInstructionError, match="localchat install-gguf --replace"):
        explain_crash(model, LoadOptions(), None, status, "")
    Verdict("m", model.path, "").save()
    assert "stock ones from now on" in explain_crash(model, LoadOptions(), None, status, "")[0]


@needs_signals
@pytest.mark.parametrize(("backend", "command"), [("gguf", "install-gguf --replace"), ("torch", "--force-reinstall")])
def test_an_illegal_instruction_while_quantizing_gives_the_command_too(tmp_path, monkeypatch, backend, command):
    monkeypatch.setenv("PYTHONPATH", str(fake_llama_cpp(tmp_path, DIES)))
    with pytest.raises(IllegalInstructionError, match=command):
        run_isolated("llama_cpp:quantize", phase="quantizing", report=lambda _: None, backend=backend)
