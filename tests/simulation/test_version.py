import shutil

from petdenoise.simulation import version
from petdenoise.training.data import synthetic


def test_cached_pairs_are_made_anew_when_a_file_or_the_simulator_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "CachedScans", lambda makers, *_: next(iter(makers)))
    code = shutil.copytree(version._PACKAGE / "simulation", tmp_path / "package" / "simulation")
    monkeypatch.setattr(version, "_PACKAGE", code.parent)
    (tmp_path / "series").mkdir()
    changing = [tmp_path / "head.nii", tmp_path / "series" / "1.dcm", code / "scanner.py"]

    def key():
        pairs = synthetic.SimulatedScans(1, 0, heads=[str(changing[0])], images=[str(tmp_path / "series")])
        return synthetic.cached([pairs], "")

    keys = []
    for content in ("one", "two"):
        for path in changing:
            path.write_text(content)
            keys.append(key())
    assert len(set(keys)) == 6
    changing[0].touch()
    assert key() == keys[-1]
