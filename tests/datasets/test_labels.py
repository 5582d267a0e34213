import numpy as np
import pandas
import pytest

import offloadlab as ol

STACK = np.zeros((3, 2), np.float32)
CLASSES = ["cat", "hot dog", "éclair"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "samples").mkdir()
    for name in ("a 1", "a 2", "a 10"):
        np.save(tmp_path / "samples" / name, STACK[0])
    return tmp_path / "samples"


def labels_of(source, content, tmp_path, **options):
    path = tmp_path / "labels.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ol.Dataset(source, path, **options).labels.tolist()


@pytest.mark.parametrize(
    "content",
    [
        "2\n0\n1",
        "\ufeff2\r\n0\r\n\r\n1\r\n",
        "2\r0\r1\r",
        "2,0,1\n",
        "2 0 1\n",
        "Class\n2.0\n0.0\n1.0\n",
        "# made by savetxt\n2.000000000000000000e+00\n0.000000000000000000e+00\n1.000000000000000000e+00\n",
        ",label\n0,2\n1,0\n2,1\n",
        "id,label\n2,0\n3,1\n1,2\n",
        "My test set;\n;\nweight;True Label\n0,5;2,0\n0,5;0,0\n0,5;1,0\n",
        'sep=,\n"file","class"\n"x, y.png", "2"\n"z.png", "0"\n"w.png", "1"\n',
        "label,class_name\n2,éclair\n0,cat\n1,hot dog\n",
        "x.png 2\ny.png 0\nz.png 1\n",
    ],
)
def test_label_files_as_people_save_them(content, tmp_path):
    assert labels_of(STACK, content, tmp_path) == [2, 0, 1]


@pytest.mark.parametrize(
    "content",
    [
        "file,label\na 10.npy,1\na 1.npy,2\nother.npy,0\na 2.npy,0\n",
        "label\tpath\n1\tC:\\data\\A 10.NPY\n2\tC:\\data\\A 1.NPY\n0\tC:\\data\\A 2.NPY\n",
        "file,class\na 2,cat\na 10,hot dog\na 1,éclair\n",
        "a 10.npy 1\na 1.npy 2\na 2.npy 0\n",
        "éclair\ncat\nhot dog\n",
        "e\u0301clair\nCAT\nHot Dog\n",
    ],
)
def test_rows_that_name_files_may_come_in_any_order(content, folder, tmp_path):
    assert labels_of(folder, content, tmp_path, classes=CLASSES) == [2, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2\n0\n", "3 samples in .*, but 2 labels"),
        ("2\n-1\n0\n", "Line 2 .*'-1' is not a class number"),
        ("-1\n2\n0\n1\n", "Line 1 .*'-1' is not a class number"),
        ("2\n1.000\n0\n", "Line 2 .*'1.000'"),
        ("2\n0.5\n0\n", "'0.5'"),
        ("cat\ndog\ncat\n", "give classes="),
        ("2,1\n0,1\n1,0\n", "which column"),
        (",0\n0,2\n1,0\n2,1\n", "which column"),
        ("file,species,fold\na 1.npy,cat,1\n", "'file', 'species' and 'fold'.* call that one 'label'"),
        ("file,target,category\na 1.npy,2,cat\n", "which column"),
        ("label,fold\n1,2,0\n2,0,0\n3,1,0\n", "a title for each"),
        ("id\n2\n0\n1\n", "Line 1 .*'id' is not .* the title 'label'"),
        (",label\n1,0\n0,2\n2,1\n", "Column 1 .* title 'file' or 'id'"),
        ("clip,label\na 2.npy,0\na 1.npy,2\na 10.npy,1\n", "Column 1 .* title 'file' or 'id'"),
        ("猫\n犬\n猫\n".encode("shift-jis"), "Save it as UTF-8"),
        ("2\n0\n1\n".encode("utf-16"), "Save it as UTF-8"),
        ("2\n0\n1\n".encode("utf-16-le"), "Save it as UTF-8"),
        ("file,label\na 1.npy,1\na 2.npy,1\nb.npy,1\n", r"no label for a 10\.npy"),
        ("file,label\nx.png,1\ny.png,1\nz.png,1\n", r"names files such as 'x\.png'"),
        ("a 1.npy,1\na 2.npy,1\na 10.npy,1\na 1.npy,2\n", "Lines 1 and 4 .* two labels"),
        ("file,label\na 1.npy,1\na 2.npy,\na 10.npy,1\n", "Line 3 .*'' is not"),
        ("\n", "no labels"),
        ("file,label\n", "no labels"),
    ],
)
def test_an_unclear_file_is_an_error_and_no_guess(content, message, folder, tmp_path):
    with pytest.raises(ol.Error, match=message):
        labels_of(folder, content, tmp_path)


@pytest.mark.parametrize(
    "labels", [[2, 0, 1], [[2.0], [0.0], [1.0]], np.eye(3)[[2, 0, 1]], ["éclair", "cat", "hot dog"]]
)
def test_labels_from_arrays(labels, tmp_path):
    np.save(tmp_path / "labels.npy", labels)
    for given in (labels, tmp_path / "labels.npy"):
        assert ol.Dataset(STACK, given, classes=CLASSES).labels.tolist() == [2, 0, 1]


def test_labels_stored_beside_the_inputs():
    assert ol.Dataset({"x": STACK, "labels": [2, 0, 1]}, limit=2).labels.tolist() == [2, 0]
    assert ol.Dataset({"x": STACK, "y": [2, 0, 1]}, "y").labels.tolist() == [2, 0, 1]
    assert ol.Dataset({"x": STACK, "labels": [2, 0, 1]}, "none").labels is None


@pytest.mark.parametrize(
    ("names", "classes", "wanted"),
    [
        (["2", "10"], None, [2, 10]),
        (["ant", "Bee"], None, [1, 0]),
        (["cat", "éclair"], CLASSES, [0, 2]),
    ],
)
def test_labels_from_folder_names(names, classes, wanted, tmp_path):
    for name in names:
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x.npy", STACK[0])
    assert ol.Dataset(tmp_path, classes=classes).labels.tolist() == wanted


@pytest.mark.parametrize(("title", "digits"), [("filename", 1), ("id", 1), ("image_id", 6)])
@pytest.mark.parametrize("index", [True, False])
def test_a_named_column_wins_over_the_index_of_a_data_frame(title, digits, index, tmp_path):
    (tmp_path / "samples").mkdir()
    numbers = np.random.default_rng(0).permutation(12)
    for number in numbers:
        np.save(tmp_path / "samples" / f"{number:0{digits}}", STACK[0])
    names = [f"{number}.npy" for number in numbers] if title == "filename" else numbers
    table = pandas.DataFrame({title: names, "label": numbers % 5, "fold": 1}).to_csv(index=index)
    assert labels_of(tmp_path / "samples", table, tmp_path) == [number % 5 for number in range(12)]


def test_a_class_that_is_called_like_a_title_is_a_label(tmp_path):
    assert labels_of(STACK, "y\nn\ny\n", tmp_path, classes=["n", "y"]) == [1, 0, 1]


def test_class_names_are_utf_8(tmp_path):
    path = tmp_path / "classes.txt"
    path.write_text("кот\nпёс\n", "utf-8-sig")
    assert ol.Dataset(STACK, ["пёс", "кот", "кот"], classes=path).labels.tolist() == [1, 0, 0]
    path.write_text("кот\nпёс\n", "cp1251")
    with pytest.raises(ol.Error, match=r"classes\.txt is not UTF-8 text"):
        ol.Dataset(STACK, classes=path)
