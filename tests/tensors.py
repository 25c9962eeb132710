"""CPU tensors under a GPU's rules: what would fail there fails, and each wait is counted."""

import collections
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import sparse

torch = pytest.importorskip("torch")
torch.set_num_threads(
    1
)  # On tensors this small, more would only spin while other tests need a core.

# PyTorch says so once, of the first compressed tensor that a process makes.
BETA = pytest.mark.filterwarnings("ignore:Sparse ... tensor support is in beta state")
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

_MAKERS = {
    *("arange", "empty", "eye", "full", "linspace", "ones", "rand", "randn", "zeros"),
    *("as_tensor", "asarray", "scalar_tensor", "sparse_coo_tensor", "sparse_csr_tensor", "tensor"),
}
_NUMBERS = {"__bool__", "__float__", "__index__", "__int__", "equal", "item"}
# The host must learn a shape or a status from these.
_SHAPES = {
    *("bincount", "coalesce", "masked_select", "nonzero", "quantile", "to_sparse_csr", "unique"),
    *("linalg_eigh", "linalg_solve"),
}


@dataclass
class Traffic:
    """Between the host and the device. A copy in either direction is also a wait."""

    waits: collections.Counter = field(default_factory=collections.Counter)
    bytes_down: int = 0
    bytes_up: int = 0

    @property
    def totals(self):
        return np.array([self.waits.total(), self.bytes_down, self.bytes_up])


class AsOnGpu(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.traffic, self._copy = Traffic(), None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__array__" or (name in ("numpy", "tolist") and args[0] is not self._copy):
            raise AssertionError(f"{name} of a tensor that is still on its device")
        if name in _MAKERS and kwargs.get("device") is None:
            raise AssertionError(f"{name} without a device")
        if name != "as_tensor" and any(isinstance(each, np.ndarray) for each in _leaves(args)):
            raise AssertionError(f"{name} mixes a tensor with a NumPy array")
        if name in ("matmul", "__matmul__") and not all(each.is_floating_point() for each in args):
            raise AssertionError("a product of integers, which CUDA lacks")
        result = function(*args, **kwargs)
        self._count(name, args, result)
        return result

    def _count(self, name, args, result):
        traffic = self.traffic
        if name == "cpu" or (name == "to" and any(isinstance(each, str) for each in args)):
            self._copy, name = result, "download"
            traffic.bytes_down += result.nbytes
        elif name in ("as_tensor", "tensor"):
            name = "upload"
            traffic.bytes_up += result.nbytes
        elif name in _NUMBERS:
            traffic.bytes_down += 8
        elif name in ("__getitem__", "__setitem__"):
            if not any(getattr(each, "dtype", None) is torch.bool for each in _leaves(args[1])):
                return
        elif name not in _SHAPES:
            return
        traffic.waits[name] += 1


def _leaves(tree):
    return (
        [leaf for each in tree for leaf in _leaves(each)] if type(tree) in (tuple, list) else [tree]
    )


def as_tensor(array, device="cpu"):
    """Dense or CSR."""
    if not sparse.issparse(array):
        return torch.tensor(array, device=device)
    parts = (
        torch.tensor(part, device=device) for part in (array.indptr, array.indices, array.data)
    )
    return torch.sparse_csr_tensor(*parts, array.shape, device=device, check_invariants=False)


def problem(kind="binary", stored="dense", n_rows=300, n_features=12):
    """X, y and weights. One column lies far from zero, and one is large."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features)) * (random.random((n_rows, n_features)) < 0.4)
    scores = X @ random.normal(size=(n_features, 4)) + random.normal(size=(n_rows, 4))
    X[:, 0], X[:, 1] = 1e5 + random.integers(5, size=n_rows), 30 * X[:, 1]
    targets = {
        "binary": (scores[:, 0] > 0.5).astype(int),
        "classes": scores.argmax(axis=1),
        "amounts": scores[:, 0],
        "columns": scores[:, :2],
        "positive": np.exp(scores[:, 0] / 4),
    }
    weights = random.integers(4, size=n_rows) / 2
    return X if stored == "dense" else sparse.csr_array(X), targets[kind], weights


def fitted(model, *arrays, **more):
    """On CPU tensors, under the rules of a GPU."""
    tensors, named = [*map(as_tensor, arrays)], {key: as_tensor(more[key]) for key in more}
    with AsOnGpu():
        return model.fit(*tensors, **named)


def traffic_per_iteration(model, *arrays):
    """Waits, bytes to the host and bytes to the device, without the fit's start and end."""
    tensors, totals = [*map(as_tensor, arrays)], []
    with AsOnGpu() as mode:
        model.set_params(callback=lambda _: totals.append(mode.traffic.totals)).fit(*tensors)
    assert len(totals) > 5
    return (totals[-2] - totals[1]) / (len(totals) - 3)
