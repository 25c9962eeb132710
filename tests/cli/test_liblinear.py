"""The oracle is LIBLINEAR's own library, which its `train` and `predict` are shells around."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from liblinear import liblinearutil as real
from liblinear.liblinear import PRINT_STRING_FUN
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from tests.support import make
from thalweg.compat import _liblinear_model

X, CODES = make("multinomial", n=80)
X = X + 0.5  # Off the origin, for the one-class SVM.
TARGETS = {
    "signs": np.where(CODES == 0, -1, 1),
    "two": np.where(CODES == 0, 4, 9),
    "falling": np.where(CODES == 0, 9, 4),
    "three": np.array([7, -2, 3])[CODES],
    "one": np.full(len(X), 5),
    "amounts": X @ [1, -2, 0, 0, 0.5] + CODES,
}
CLASSIFIERS = range(8)
CASES = [
    *((f"-s {s}", target) for s in CLASSIFIERS for target in ("signs", "two", "one")),
    *((f"-s {s} -c 0.3 -B 2 -w9 3", "falling") for s in CLASSIFIERS),
    *((f"-s {s} -c 0.3 -B 2 -w7 2 -w-2 0.5 -w7 1.5", "three") for s in CLASSIFIERS),
    *((f"-s {s} -B 1 -R", "three") for s in (0, 2, 5, 6)),
    *((f"-s {s} -c 0.1 {more}", "amounts") for s in (11, 12, 13) for more in ("", "-p 0.7 -B 3")),
    ("-s 11 -B 1 -R", "amounts"),
    ("-s 21", "signs"),
    ("-s 21 -n 0.7", "signs"),
]


@pytest.fixture(autouse=True)
def seeded():
    """LIBLINEAR shuffles by C's `rand`."""
    ctypes.CDLL(None).srand(1)


def write(target):
    dump_svmlight_file(X, TARGETS[target], "data", zero_based=False)
    return real.svm_read_problem("data")


def parts(path):
    header, numbers = Path(path).read_text().split("\nw\n")
    rho = re.search(r"\nrho (.*)", header)
    weights = np.loadtxt(numbers.splitlines(), ndmin=2)
    return header.removesuffix(rho[0]) if rho else header, weights, float(rho[1]) if rho else 0.0


def objective(flags, target, path):
    """From the definitions in LIBLINEAR's README."""
    words, y = flags.replace("-R", "").split(), TARGETS[target]
    given = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    s, (header, w, rho) = given["-s"], parts(path)
    scores = (np.c_[X, np.full(len(X), given["-B"])] if "-B" in given else X) @ w
    penalised = w[:-1] if "-R" in flags else w
    penalty = np.abs(penalised).sum() if s in (5, 6) else np.sum(penalised**2) / 2
    if s == 21:
        return penalty + np.sum(np.maximum(0, rho - scores) - given.get("-n", 0.5) * rho)
    if s > 10:
        excess = np.maximum(0, np.abs(scores[:, 0] - y) - given.get("-p", 0.1))
        return penalty + given.get("-c", 1) * np.sum(excess if s == 13 else excess**2)
    labels = np.array(re.search("label (.*)", header)[1].split(), int)
    factors = np.ones(len(labels))
    for label, factor in re.findall(r"-w(\S+) (\S+)", flags):
        factors[labels == int(label)] *= float(factor)
    own = y[:, None] == labels
    if s == 4:
        losses = (own @ factors) * np.max(~own + scores - scores[own][:, None], axis=1)
    else:
        costs = np.where(own, factors, 1) if len(labels) != 2 else (own @ factors)[:, None]
        margins = np.where(own[:, : w.shape[1]], scores, -scores)
        hinges = np.maximum(0, 1 - margins) ** (1 if s == 3 else 2)
        losses = costs * (np.logaddexp(0, -margins) if s in (0, 6, 7) else hinges)
    return penalty + given.get("-c", 1) * losses.sum()


@pytest.mark.parametrize(("flags", "target"), CASES)
def test_each_solver_against_the_real_one(thalweg, flags, target):
    y, rows = write(target)
    for tolerance in ("", "-e 1e-8"):
        real.save_model("theirs", real.train(y, rows, f"{flags} {tolerance} -q"))
        assert thalweg(f"liblinear train {flags} {tolerance} -q data ours") == (0, "", "")
        assert parts("ours")[0] == parts("theirs")[0]
        ours, theirs = (objective(flags, target, path) for path in ("ours", "theirs"))
        assert ours <= theirs + (1e-11 if tolerance else 1e-6) * abs(theirs)
    if flags.split()[1] not in ("3", "13"):  # Those stop at their limit of passes.
        assert ours == pytest.approx(theirs, rel=1e-6)
    for path in ("ours", "theirs"):
        expected, (accuracy, error, correlation), _ = real.predict(
            y, rows, real.load_model(path), "-q"
        )
        code, out, _ = thalweg(f"liblinear predict data {path} out")
        assert_allclose(np.loadtxt("out"), expected, rtol=1e-13)
        summary = f"Accuracy = {accuracy:g}% ({round(accuracy * 0.8)}/80)\n"
        if target == "amounts":
            summary = (
                f"Mean squared error = {error:g} (regression)\n"
                f"Squared correlation coefficient = {correlation:g} (regression)\n"
            )
        assert (code, out) == (0, summary)


@pytest.mark.parametrize("target", ["signs", "two", "three", "one"])
def test_probabilities(thalweg, target):
    y, rows = write(target)
    thalweg("liblinear train -s 0 -B 1 data")
    model = real.load_model("data.model")
    labels, _, shares = real.predict(y, rows, model, "-b 1 -q")
    assert thalweg("liblinear predict -b 1 -q data data.model out") == (0, "", "")
    first, *lines = Path("out").read_text().splitlines()
    assert first == " ".join(["labels", *map(str, model.get_labels())])
    assert_allclose(np.loadtxt(lines), np.c_[labels, shares], rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        *((f"-s {s} -c 0.1", target) for s in (1, 3, 4, 5, 6, 7) for target in ("two", "three")),
        *((f"-s {s} -c 0.02", "amounts") for s in (12, 13)),
        ("-s 21 -n 0.61", "signs"),
    ],
)
def test_the_result_lines_are_the_real_ones(thalweg, flags, target):
    said = []
    listen = PRINT_STRING_FUN(lambda text: said.append(text.decode()))
    settings = real.parameter(f"{flags} -e 1e-7")
    settings.print_func = listen
    real.train(real.problem(*write(target)), settings)
    out = thalweg(f"liblinear train {flags} -e 1e-7 data")[1]
    pattern = r"^(Objective value|nSV|#nonzeros/#features|rho) = ([-.\d]+)"
    ours, theirs = (np.array(re.findall(pattern, text, re.M)) for text in (out, "".join(said)))
    assert_array_equal(ours[:, 0], theirs[:, 0])
    if "-s 4" in flags:  # Its nSV counts residues of rounding, and differs from run to run.
        ours, theirs = ours[:1], theirs[:1]
    assert_allclose(ours[:, 1].astype(float), theirs[:, 1].astype(float), rtol=1e-4)


def write_few(target, n_rows):
    """Few enough to leave out one at a time, where the folds are the real ones."""
    y = np.append(TARGETS["two"][: n_rows - 1], 6) if target == "rare" else TARGETS[target][:n_rows]
    dump_svmlight_file(X[:n_rows], y, "data", zero_based=False)
    return real.svm_read_problem("data")


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        *((f"-s {s} -c 0.3 -B 2 -w7 2", "three") for s in CLASSIFIERS),
        *((f"-s {s} -w9 3", "rare") for s in (0, 3, 4)),
        *((f"-s {s} -c 0.1 -p 0.3", "amounts") for s in (11, 12, 13)),
        ("-s 2 -B 1 -R", "signs"),
        ("-s 1", "one"),
        ("-s 21 -n 0.7", "signs"),
    ],
)
def test_cross_validation_against_the_real_one(thalweg, capsys, flags, target):
    expected = real.train(*write_few(target, 20), f"{flags} -e 1e-8 -v 20 -q")
    said, before = capsys.readouterr().out, sorted(Path().iterdir())
    code, out, err = thalweg(f"liblinear train {flags} -e 1e-8 -v 20 -q data")
    named = "A fold has no row of the class 6 to train on, and so cannot predict it.\n"
    assert (code, err, sorted(Path().iterdir())) == (0, named * (target == "rare"), before)
    if target == "amounts":
        assert_same_lines(out, said)
    else:
        assert out == f"Cross Validation Accuracy = {expected:g}%\n"


def assert_same_lines(ours, theirs):
    """But for the last digits of a regression's results."""
    number = r"(?:(?<=error=)|(?<= = ))\d[-.e\d]*"
    assert re.sub(number, "", ours) == re.sub(number, "", theirs)
    assert_allclose(*(np.array(re.findall(number, text), float) for text in (ours, theirs)), 1e-3)


def real_search(y, rows, flags):
    """The best values, and the lines on the way there."""
    said = []
    settings = real.parameter(flags)
    settings.print_func = PRINT_STRING_FUN(lambda text: said.append(text.decode()))
    return real.train(real.problem(y, rows), settings), "".join(said)


@pytest.mark.parametrize(
    ("flags", "target"),
    [("-s 0", "two"), ("-s 2 -B 2 -w7 2", "three"), ("-s 0 -c 3", "signs"), ("-c 5000", "two")],
)
def test_the_search_for_c_against_the_real_one(thalweg, capsys, flags, target):
    flags += " -C -e 1e-9 -v 16"
    (C, _, rate), lines = real_search(*write_few(target, 16), flags)
    capsys.readouterr()
    before = sorted(Path().iterdir())
    first = "Doing parameter search with 16-fold cross validation.\n"
    last = f"Best C = {C:g}  CV accuracy = {100 * rate:g}%\n"
    err = "" if "-s" in flags else "Solver not specified. Using -s 2\n"
    if target == "three":
        err += "A fold has no row of the class 3 to train on, and so cannot predict it.\n"
    assert thalweg(f"liblinear train {flags} data") == (0, first + lines + last, err)
    assert thalweg(f"liblinear train {flags} -q data") == (0, first + last, err)
    assert sorted(Path().iterdir()) == before


def test_the_search_for_c_and_p_against_the_real_one(thalweg, capsys):
    flags = "-s 11 -C -e 1e-11 -v 8 -p 0.5"
    (C, p, error), lines = real_search(*write_few("amounts", 8), flags)
    capsys.readouterr()
    first = "Doing parameter search with 8-fold cross validation.\n"
    last = f"Best C = {C:g} Best p = {p:g}  CV MSE = {error:g}\n"
    assert_same_lines(thalweg(f"liblinear train {flags} data")[1], first + lines + last)


@pytest.mark.parametrize("s", [0, 2])
def test_the_search_ends_about_where_the_real_models_stop_changing(thalweg, capsys, s):
    theirs = real_search(*write_few("two", 30), f"-s {s} -C -v 30 -e 0.3")[1]
    capsys.readouterr()
    ours = thalweg(f"liblinear train -s {s} -C -v 30 -e 0.3 data")[1]
    assert "maximum C" not in ours + theirs
    assert abs(ours.count("log2c") - theirs.count("log2c")) <= 2


def test_folds_repeat_and_are_no_more_than_the_rows(thalweg):
    write_few("three", 20)
    assert thalweg("liblinear train -v 3 -m 1 data") == thalweg("liblinear train -v 3 -m 4 data")
    assert "with 5-fold" in thalweg("liblinear train -C -c 512 data")[1]
    _, out, err = thalweg("liblinear train -v 99 data")
    assert out == thalweg("liblinear train -v 20 data")[1]
    assert "each is left out in turn" in err


def test_one_class_on_a_huge_column_of_both_signs(thalweg):
    rows = (X + np.array([-0.5, 3, 0, 0, 0])) * [1e8, 1, 1, 1, 1]
    dump_svmlight_file(rows, TARGETS["one"], "data", zero_based=False)
    code, out, err = thalweg("liblinear train -s 21 data")
    assert (code, err) == (0, "")
    assert int(re.search(r"nSV = (\d+)", out)[1]) == pytest.approx(len(X) / 2, abs=X.shape[1])


def test_two_classes_jointly_have_two_dual_variables_for_each_support_vector(thalweg):
    write("two")
    joint, plain = (
        int(thalweg(f"liblinear train {flags} data")[1].split("nSV = ")[1])
        for flags in ("-s 4 -c 0.1", "-s 3 -c 0.2")
    )
    assert joint == 2 * plain


def test_ties_and_unknown_features_fall_as_in_liblinear(thalweg):
    Path("test").write_text("4\n9 77:1\n")
    for target in ("two", "three"):
        write(target)
        thalweg("liblinear train data")
        thalweg("liblinear predict test data.model out")
        model = real.load_model("data.model")
        expected = real.predict([], real.svm_read_problem("test")[1], model, "-q")[0]
        assert Path("out").read_text() == "".join(f"{label:.0f}\n" for label in expected)


@pytest.mark.parametrize("flag", ["", "-b 1"])
def test_files_do_not_depend_on_the_blocks(thalweg, monkeypatch, flag):
    def results():
        thalweg("liblinear train -s 0 -B 1 train.svm m")
        printed = thalweg(f"liblinear predict {flag} train.svm m out")
        return printed, Path("m").read_bytes(), Path("out").read_bytes()

    whole = results()
    monkeypatch.setattr(_liblinear_model, "_BLOCK_NUMBERS", 13)
    assert results() == whole


def test_the_default_model_is_in_the_current_folder(thalweg):
    Path("folder").mkdir()
    Path("train.svm").rename("folder/a.svm")
    assert thalweg("liblinear train -m 1 folder/a.svm")[0] == 0
    assert Path("a.svm.model").read_text().startswith("solver_type L2R_L2LOSS_SVC_DUAL\n")


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_model_that_an_editor_has_saved(thalweg, end):
    thalweg("liblinear train train.svm m")
    expected = thalweg("liblinear predict train.svm m out")
    Path("m").write_text("\ufeff" + Path("m").read_text() + "\n", newline=end)
    assert thalweg("liblinear predict train.svm m out") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train -s 8 train.svm", "-s must be one of 0, 1"),
        ("train -c 0 train.svm", "-c must be a positive"),
        ("train -c train.svm", "-c needs a number after it"),
        ("train -e 0 train.svm", "-e must be a positive"),
        ("train -m 1.5 train.svm", "-m must be a positive integer"),
        ("train -x 1 train.svm", "unknown option: -x"),
        ("train -R train.svm", "-R needs -B 1"),
        ("train -s 1 -B 1 -R train.svm", "-R needs -B 1"),
        ("train -s 21 -B 1 train.svm", "-B does not apply"),
        ("train -v 1 train.svm", "-v must be a whole number of at least 2"),
        ("train -C -v 2.5 train.svm", "-v must be a whole number of at least 2"),
        ("train -C -s 1 train.svm", "-C needs -s 0, 2 or 11"),
        ("train -v 2 single", "at least 2 rows"),
        ("train -C fractions", "continuous values such as 0.2"),
        ("train train.svm -q", "must come before the files"),
        ("train train.svm train.svm", "also an input"),
        ("train missing", "missing: No such file"),
        ("train broken", "Wrong input format at line 2\n"),
        ("train fractions", "continuous values such as 0.2"),
        ("predict -b 1 train.svm m out", "-b 1 needs a logistic model"),
        ("predict train.svm model out", "is not a LIBLINEAR model"),
        ("predict train.svm train.svm out", "is not a line of its header"),
        ("predict train.svm cut out", "it needs 15 weights"),
    ],
)
def test_a_mistake_exits_with_1_and_writes_nothing(thalweg, line, message):
    thalweg("liblinear train train.svm m")
    Path("broken").write_text("1 1:1\n-1 0:1\n")
    Path("fractions").write_text("0.2 1:1\n1.5 1:2\n")
    Path("single").write_text("1 1:1\n")
    Path("cut").write_text(Path("m").read_text()[:-5])
    before = sorted(Path().iterdir())
    code, out, err = thalweg(f"liblinear {line}")
    assert (code, out, sorted(Path().iterdir())) == (1, "", before)
    assert message in err


def test_what_liblinear_ignores_gets_a_notice(thalweg):
    code, _, err = thalweg("liblinear train -w8 2 train.svm m -c 5")
    assert code == 0
    assert "ignored: -c 5" in err
    assert "-w8 is not in the data" in err


def test_usage(thalweg):
    for line, code in (("", 1), ("train", 1), ("predict a b", 1), ("train --help", 0)):
        result = thalweg(f"liblinear {line}")
        assert (result[0], result[1][:24]) == (code, "Usage: thalweg liblinear")


@pytest.mark.parametrize("flags", [[], ["-v", "2"], ["-C"]])
def test_training_does_not_wait_for_scikit_learn(tmp_path, flags):
    (tmp_path / "data").write_text("1 1:1\n-1 1:-1 2:1\n")
    command = [sys.executable, "-X", "importtime", "-m", "thalweg", "liblinear", "train"]
    command += [*flags, "data"]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "numba" in imports.stderr
    assert not re.search(r"sklearn|scipy\.optimize", imports.stderr)
