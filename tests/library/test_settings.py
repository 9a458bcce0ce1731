import re
from pathlib import Path

import pytest

from hpq_edge import settings
from hpq_edge.errors import UserError
from hpq_edge.settings import ModelSettings, Settings, read_settings_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_from_any_editor(tmp_path, encoding):
    (tmp_path / "s.toml").write_bytes("# caméra\r\ncodebooks = 4\r\nevery-frame = true\r\n".encode(encoding))
    assert read_settings_file(tmp_path / "s.toml") == {"codebooks": 4, "every_frame": True}


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"codeboks": 4}, "did you mean 'codebooks'"),
        ({"codewords": 257}, "<= 256"),
        ({"scope": "all"}, "auto, backbone, head"),
        ({"strategy": ["ewc", "magic"]}, "no strategy 'magic'"),
        ({"daemon": {"port": 1}}, "no sections"),
        ({"fps": "nan"}, "fps"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(chosen, words):
    with pytest.raises(UserError, match=words):
        Settings(chosen)


def test_a_round_inherits_the_live_model_unless_told_otherwise():
    model = Settings(codewords="16").model(ModelSettings(codebooks=4, codewords=32))
    assert (model.codebooks, model.codewords) == (4, 16)


def test_the_manual_lists_every_setting_as_it_is():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert re.findall(r"^\| `\w+` \|.*", manual, re.MULTILINE) == settings.table_rows()
