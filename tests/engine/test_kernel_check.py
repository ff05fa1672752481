"""Our kernels are used only where they have proved right and fast, and `doctor` says why they are not."""

import itertools
import json
import os
import signal
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from msgspec import structs

from localchat import client
from localchat.backends import loading
from localchat.backends.base import Step
from localchat.backends.builds import LIBRARIES
from localchat.backends.kernels import library, verdicts
from localchat.backends.kernels.build import is_x86
from localchat.cli.doctor import kernels_in_use
from localchat.engine import selftest
from localchat.install import probe
from localchat.messages import Notice, Progress
from localchat.models import quality
from localchat.models.weights import examine
from tests.conftest import ROOT, run, wait_for
from tests.engines import Engine
from tests.tiny_models import tiny_gguf, tiny_model

pytestmark = pytest.mark.skipif(not is_x86(), reason="the kernels are for x86-64")
CHECKING = Progress("checking the kernels")


@pytest.fixture(params=["gguf", "torch"])
def model(request, tmp_path):
    from localchat.models.torch.quantizer import write_quantized

    if request.param == "gguf":
        return examine(tiny_gguf("llama", tmp_path, "q8_0", head_dim=64)).spec("tiny:q8_0")
    write_quantized(tiny_model("llama", tmp_path, head_dim=64), "int8", tmp_path / "int8", lambda progress: None)
    return examine(tmp_path / "int8").spec("tiny:int8")


@pytest.fixture
def slowdown(monkeypatch):
    """Steps take a second on the stock kernels, and this many times as long on ours."""
    factor, opened, open_backend, timed_step = [0.5], [], loading.open_backend, selftest.timed_step
    monkeypatch.setattr(loading, "open_backend", lambda *given: opened.append(given[1]) or open_backend(*given))

    def timed(*given, **named):
        return timed_step(*given, **named)[0], factor[0] if opened[-1].kernels else 1.0

    monkeypatch.setattr(selftest, "timed_step", timed)
    return factor


def kernels_of(engine):
    return engine.ask("hello", max_tokens=2).done.engine.kernels


def why():
    builds = {name: probe.run(backend, None, None) for backend, name in LIBRARIES.items()}
    return " ".join(kernels_in_use(builds)[1])


def test_they_are_checked_once_and_again_when_the_weights_change(model, slowdown):
    first, second = Engine(model), Engine(model)
    weights = Path(examine(Path(model.path)).files[0])
    before = weights.stat()
    weights.write_bytes(weights.read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    third = Engine(model)
    assert [CHECKING in engine.notices for engine in (first, second, third)] == [True, False, True]
    assert kernels_of(first) == kernels_of(second) == library.find_kernels().name
    assert why() == ""


def test_the_fastest_build_that_this_cpu_runs_passes_and_is_used(model, slowdown):
    """The other tests skip a build that says it cannot run here, so this one asks torch about the CPU."""
    cpu = torch.cpu.get_capabilities()
    needs = {"avx512-vnni": "avx512_vnni", "avx-vnni": "avx_vnni", "avx512": "avx512_bw", "avx2": "avx2"}
    runnable = [build for build, feature in needs.items() if cpu[feature]]
    assert list(library.runnable_builds()) == runnable
    engine = Engine(model, device="cpu")
    assert (kernels_of(engine), [event for event in engine.notices if isinstance(event, Notice)]) == (runnable[0], [])


@pytest.mark.parametrize("model", ["torch"], indirect=True)
@pytest.mark.parametrize("routine", ["matmul", "attention"])
def test_a_routine_that_gives_wrong_results_is_caught(model, slowdown, monkeypatch, routine):
    """Which also shows that torch's layers do call it."""
    kernels = library.find_kernels()
    right = getattr(kernels, routine)

    def matmul(matrix, x, out, rows, dtype):  # with the inputs of the step's first token for all of them
        size = 4 if dtype == library.Dtype.FLOAT32 else 2
        return all(right(matrix, x, out + row * matrix.rows * size, 1, dtype) for row in range(rows))

    def attention(problem):
        problem.scale *= -1
        return right(problem)

    monkeypatch.setattr(kernels, routine, {"matmul": matmul, "attention": attention}[routine])
    assert_kept_on_stock(model, "their results differ")


def test_a_later_load_logs_why_it_does_without_them(model, slowdown, caplog):
    slowdown[0] = 2
    Engine(model)
    caplog.clear()
    Engine(model)
    assert "not used, as they took 2.0 times as long" in caplog.text


def test_the_setting_turns_them_off(model, monkeypatch):
    engine = Engine(model, kernels=False)
    assert (kernels_of(engine), CHECKING in engine.notices) == ("stock", False)
    monkeypatch.setenv("LOCALCHAT_KERNELS", "false")
    assert "the setting kernels is false" in why()


def assert_kept_on_stock(model, reason):
    first, second = Engine(model), Engine(model)
    [notice] = [event.text for event in first.notices if isinstance(event, Notice)]
    assert reason in notice
    assert CHECKING not in second.notices
    assert kernels_of(first) == kernels_of(second) == "stock"
    assert f"for {model.id}, as {reason}" in why()


def test_slower_kernels_are_passed_over(model, slowdown):
    slowdown[0] = 2
    assert_kept_on_stock(model, "they took 2.0 times as long")


def test_a_machine_that_turns_busy_between_the_two_timings_does_not_count_against_them(model, monkeypatch):
    timed_step, calls = selftest.timed_step, itertools.count()
    monkeypatch.setattr(
        selftest, "timed_step", lambda *given, **named: (timed_step(*given, **named)[0], 1 if next(calls) < 3 else 2)
    )
    assert kernels_of(Engine(model)) == library.find_kernels().name


def test_an_error_costs_them_one_load(model, slowdown, monkeypatch):
    open_backend = loading.open_backend

    def short_of_memory(model, setup, window, threads):
        if setup.kernels:
            raise MemoryError("memory ran out")
        return open_backend(model, setup, window, threads)

    monkeypatch.setattr(loading, "open_backend", short_of_memory)
    assert kernels_of(Engine(model)) == "stock"
    assert "they failed: memory ran out" in why()
    monkeypatch.setattr(loading, "open_backend", open_backend)
    assert (kernels_of(Engine(model)), why()) == (library.find_kernels().name, "")


@pytest.mark.parametrize(("draft_checked", "order"), [(True, ["target", "draft"]), (False, ["draft", "target"])])
def test_a_crash_is_put_down_to_one_model_at_a_time(tmp_path, draft_checked, order):
    kernels = library.find_kernels()
    models = [examine(tiny_gguf("llama", tmp_path / name, "q8_0")).spec(name) for name in ("target", "draft")]
    for model, checked in zip(models, (True, draft_checked), strict=True):
        structs.replace(verdicts.Verdict.pending(model, kernels), checked=checked).save()
    for count in (1, 2):
        assert verdicts.note_crash(models, "SIGSEGV")
        assert {verdict.model for verdict in verdicts.failures(kernels)} == set(order[:count])
    assert not verdicts.note_crash(models, "SIGSEGV")


@pytest.mark.parametrize("spoil", [np.negative, lambda rows: rows * np.nan], ids=["wrong", "nan"])
def test_broken_kernels_are_caught(model, slowdown, monkeypatch, spoil):
    open_backend = loading.open_backend

    def broken(model, setup, window, threads):
        backend = open_backend(model, setup, window, threads)
        if setup.kernels:
            run = backend.run
            backend.run = lambda steps: [spoil(rows) for rows in run(steps)]
        return backend

    monkeypatch.setattr(loading, "open_backend", broken)
    assert_kept_on_stock(model, "their results differ")


def test_another_ggml_is_left_alone(model, slowdown, monkeypatch):
    monkeypatch.setattr("llama_cpp.__version__", "0.3.99")
    assert (kernels_of(Engine(model)) == "stock") == (model.backend == "gguf")
    assert "not used with llama.cpp, as they need the ggml" in why()


@pytest.mark.parametrize(
    ("name", "reason"), [("is_x86", "for x86-64"), ("FAILURE", "did not compile"), ("library_path", "do not load")]
)
def test_all_works_without_them(model, monkeypatch, caplog, name, reason):
    broken = {"is_x86": lambda: False, "FAILURE": Path(__file__), "library_path": lambda _: Path(__file__)}
    monkeypatch.setattr(library, name, broken[name])
    monkeypatch.setattr(library, "runnable_builds", library.runnable_builds.__wrapped__)
    assert kernels_of(Engine(model)) == "stock"
    assert reason in why()
    assert reason in caplog.text


@pytest.mark.real
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs signals")
def test_after_a_crash_the_stock_kernels_answer_but_a_kill_is_no_crash(gguf_model, monkeypatch):
    def ask():
        done = run("ask", "-m", gguf_model.id, "--json", "--window=512", "--temperature=0", "--max-tokens=9", question)
        assert "Paris" in json.loads(done.stdout)["text"]
        return json.loads(done.stdout)["engine"]["kernels"], done.stderr

    def end_worker(how):
        os.kill(pid := client.status().models[0].pid, how)
        wait_for(lambda: not psutil.pid_exists(pid))

    question, own = "What is the capital of France?", library.find_kernels().name
    assert ask()[0] == own
    end_worker(signal.SIGKILL)
    assert ask()[0] == own
    end_worker(signal.SIGSEGV)
    kernels, told = ask()
    assert (kernels, "stock ones from now on" in told) == ("stock", True)
    report = json.loads(run("doctor", "--json").stdout)
    assert report["kernels"] == own
    assert "crashed with SIGSEGV" in report["kernel_fallbacks"][0]


def test_a_crash_in_the_check_costs_no_request(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_WORKER", "tests.engine.crashing_worker")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = run("ask", "-m", tiny_gguf("llama", tmp_path, "q8_0"), "--json", "--max-tokens=2", "hello")
    assert json.loads(done.stdout)["engine"]["kernels"] == "stock"
    assert "crashed with" in why()


@pytest.mark.real
def test_they_stay_closer_to_the_stock_kernels_than_q8_0_is_to_float32(real_model):
    rows, stock = [], loading.setups(real_model, "cpu")[-1]
    for setup in (stock, stock._replace(kernels=library.find_kernels())):
        with closing(loading.open_backend(real_model, setup, 512, 2)) as backend:
            tokens = backend.text.tokenizer.encode_text(Path(quality.__file__).with_name("quality.txt").read_text())
            steps = [Step(0, tokens[at : at + 64], at, 64) for at in range(0, quality.TEXT_TOKENS, 64)]
            rows.append(np.concatenate([np.array(backend.run([step])[0]) for step in steps]))
    assert 0 < selftest.divergence(*rows).mean() < 0.0042  # what `pull smollm2-135m:q8_0` measures on this text
