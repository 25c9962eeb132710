"""Files of the Extreme Classification Repository, whose first line has their counts."""

import io

import pytest

import thalweg as tw

TEXT = "3 6 4\n0,2 1:0.5 3:1\n1 2:1\n 4:2\n"


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT.rstrip()])
def test_the_counts_give_the_width_the_base_and_sets_of_labels(text):
    data = tw.read_libsvm(io.BytesIO(text.encode()))
    assert data.X.toarray().tolist() == [
        [0, 0.5, 0, 1, 0, 0],
        [0, 0, 1, 0, 0, 0],
        [0, 0, 0, 0, 2, 0],
    ]
    assert (data.y.tolist(), data.index_base) == ([(0, 2), (1,), ()], 0)


def test_an_error_keeps_its_lines_number():
    with pytest.raises(ValueError, match="line 3: 'x'"):
        tw.read_libsvm(io.BytesIO(TEXT.replace("2:1", "x").encode()))


@pytest.mark.parametrize("count", [2, 9])
def test_another_number_of_rows_gets_a_notice(count):
    with pytest.warns(UserWarning, match=f"has 3 rows, but its first line says {count}"):
        tw.read_libsvm(io.BytesIO(f"{count}{TEXT[1:]}".encode()))
