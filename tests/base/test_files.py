import pytest

import offloadlab as ol


def test_a_path_in_the_home_folder_is_written_where_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    graph = ol.load(ol.examples.model())
    ol.save(graph, "~/copy.tflite")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert ol.structural_equal(ol.load("~/copy.tflite"), graph)


@pytest.mark.parametrize(
    "read",
    [
        ol.load,
        ol.Dataset,
        ol.Device.load,
        lambda path: ol.Dataset([[1.0]], labels=path),
        lambda path: ol.Dataset([[1.0]], classes=path),
        lambda path: ol.regressions(path, path),
    ],
)
def test_a_tilde_that_names_no_user_is_part_of_the_name(read):
    with pytest.raises(ol.Error, match="~absent"):
        read("~absent.file")
