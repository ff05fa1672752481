import tomllib
from pathlib import Path

import msgspec
import pytest

from localchat.config import Settings, config_path, load_settings
from localchat.errors import UsageError

VERSION_1 = (Path(__file__).parent / "fixtures" / "config-v1.toml").read_text("utf-8")


def save(data):
    config_path().parent.mkdir(parents=True, exist_ok=True)
    config_path().write_bytes(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_version_1_opens_whole_however_it_was_saved(encoding, newline):
    save(VERSION_1.replace("\n", newline).encode(encoding))
    assert msgspec.to_builtins(load_settings()) == tomllib.loads(VERSION_1)


def test_a_flag_beats_a_preset_and_the_environment_which_beats_the_file(monkeypatch):
    save(VERSION_1.encode())
    monkeypatch.setenv("LOCALCHAT_WINDOW", "512")
    monkeypatch.setenv("LOCALCHAT_SEED", "8")
    settings = load_settings().with_preset("proofread").updated(seed=9, system=None)
    assert (settings.threads, settings.window, settings.seed, settings.temperature) == (2, 512, 9, 0)
    assert settings.system == "Correct the spelling."


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('seed = 1\nmodel = "open', r"not valid TOML.*line 2"),
        ('model = "C:\\Users"', r"line 1.*Windows path in 'single'"),
        ("seed = " + "9" * 5000, r"not valid TOML"),
        ('seed = 1\nsystem = """Be\nbrief.\n[presets.a]', 'TOML.*""" in line 2 is never closed'),
        ("seed = 1\nsystem = '''It's\nbrief.\n", "TOML.*''' in line 2 is never closed"),
        ("seed = 1\nmodel = 'open\ntop_k = 1", "TOML.*' in line 2 is never closed"),
        ("seed = 1\nmodel = [1,\n2", r"TOML.*\[ in line 2 is never closed"),
        ("seed = 1\nmodel = unquoted\n", r"line 2"),
        ("seed = 1\n\ntemprature = 1", r"line 3: 'temprature' is not a setting.* temperature"),
        ('seed = 1\nwindow = "big"', r"line 2: window: expected int"),
        ("[presets.a]\ntop_p = 7", r"line 2: top_p"),
        ("top_p = 1\n[presets.a]\ntop_p = 1\n[presets.b]\ntop_p = 7", r"line 5: top_p"),
        ('top_p = 7\nsystem = """\n' + "top_p = 1\n" * 9 + '"""', r"line 1: top_p"),
        ("seed = 1\npresets.a.top_p = 7", r"line 2: top_p"),
        ('[keys]\nquit = "q"\nwindow = 512', r"line 3: keys: expected str"),
        ('[presets.a]\ntheme = "nord"', r"line 2: 'theme' cannot be in a preset"),
        ('device = "gpu"', r"line 1: device: .* auto, mps, cuda, cpu"),
        ("temperature = nan", r"line 1: temperature"),
        ("#" * 2**21, r"over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_named_by_line(text, complaint):
    save(text.encode())
    with pytest.raises(UsageError, match=rf"config\.toml.*{complaint}"):
        load_settings()


def test_a_bad_variable_or_preset_is_named(monkeypatch):
    with pytest.raises(UsageError, match=r"no preset 'x'.*\[presets\.x\]"):
        Settings().with_preset("x")
    monkeypatch.setenv("LOCALCHAT_THREADS", "0")
    with pytest.raises(UsageError, match="LOCALCHAT_THREADS=0"):
        load_settings()
