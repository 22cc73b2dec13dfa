import subprocess
import sys

import pytest

from jobtracker.config.files import read_config
from jobtracker.config.model import load_config
from jobtracker.config.pipeline import Setting
from jobtracker.domain.errors import UserError
from tests.support.lab import PROJECT

REFUSED = {
    "line 2: cluster.max_activ: unknown key. Did you mean 'max_active'": "[cluster]\nmax_activ = 3",
    "line 2: profile.a.time: 'soon' is not a duration": '[profile.a]\ntime = "soon"',
    "profile.a.volumes: 'dat' is not defined": '[profile.a]\nvolumes = ["dat"]',
    "exactly one of source, claim and persistent_volume": '[volume.a]\nmount = "/a"',
    "line 2: access.params.run.pattern: .* is not a regular expression": '[access]\nparams.run.pattern = "[0-9"',
    "not valid TOML": "[defaults]\ntime = 1d",
    "wrapped in Markdown": "```toml\n[defaults]\n```",
    "'{nmae}' is not a field of a job": '[notify.a]\nurl = "https://portal.example/{nmae}"',
    "nested more than 40": "a = " + "[" * 5000,
    "larger than the limit": "#" * 2**21,
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_a_bad_config_names_the_key(tmp_path, complaint):
    (path := tmp_path / "config.toml").write_text(REFUSED[complaint])
    with pytest.raises(UserError, match=complaint):
        load_config(str(path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_from_windows_reads_as_a_clean_one(tmp_path, encoding):
    (path := tmp_path / "config.toml").write_bytes('[defaults]\r\naccount = "Zoë"\r\nenv.V = 1.10\r\n'.encode(encoding))
    assert load_config(str(path)).defaults.given() == {"account": "Zoë", "env": {"V": "1.10"}}
    assert ["Windows-1252" in note for note in read_config(str(path)).notes] == ([True] if encoding == "cp1252" else [])


def test_a_config_in_plain_ascii_does_not_load_the_decoding_library(tmp_path):
    (path := tmp_path / "config.toml").write_text('[defaults]\naccount = "lab"\n')
    program = "import sys, jobtracker.config.files as f; print(f.read_config(sys.argv[1]).data, *sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert "'lab'" in printed and "charset_normalizer" not in printed


@pytest.mark.parametrize(("encoding", "notes"), [("utf-16", 0), ("cp1252", 1)])
def test_a_secret_in_a_file_is_read_like_any_other_text(tmp_path, encoding, notes):
    (path := tmp_path / "secret").write_bytes("clé\r\n".encode(encoding))
    setting = Setting("Bearer ", file=str(path))
    assert (setting.reveal(), len(setting.notes())) == ("Bearer clé", notes)


@pytest.mark.parametrize("path", sorted((PROJECT / "examples").rglob("*.toml")), ids=lambda path: path.name)
def test_every_example_config_is_valid(path):
    assert load_config(str(path)).model_fields_set
