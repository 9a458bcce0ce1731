"""What `export` may remove from the folder that it writes to."""

from testbed.commands import cli, refusal


def test_export_removes_only_an_earlier_exports_weights(state, tmp_path):
    (out := tmp_path / "out").mkdir()
    (weights := out / "weights.safetensors").write_bytes(b"the user's own")
    for _ in range(2):
        cli("export", "--state", state, "--out", out)
    assert weights.read_bytes() == b"the user's own"

    cli("export", "--state", state, "--out", out, "--weights")
    assert weights.read_bytes() == (state / "generations/0" / weights.name).read_bytes()
    cli("export", "--state", state, "--out", out)
    assert {path.name for path in out.iterdir()} == {"encoder.onnx", "manifest.json"}


def test_export_leaves_the_states_generations_alone(state):
    before = set((folder := state / "generations/0").iterdir())
    assert "another folder" in refusal("export", "--state", state, "--out", folder)
    assert set(folder.iterdir()) == before
