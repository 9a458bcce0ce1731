"""What the process learns of the machine."""

from hpq_edge import system


def test_available_memory_is_capped_by_a_control_groups_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "CONTROL_GROUPS", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 3000\nfile 9000\nanon_thp 0\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert system.available_memory() > 10**7
    (tmp_path / "memory.max").write_text("10000\n")
    assert system.available_memory() == 7000
