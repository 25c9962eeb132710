"""Fit adelie's path at each tolerance on standard input. `paths.py` runs this under NumPy 1.

It prints a line when it is ready, and for each fit one when that ends and one when it is saved.
"""

import sys

import numpy as np
from scipy import sparse


def main(loss, given, result, n_threads):
    import adelie

    arrays = dict(np.load(given))
    y = arrays["y"]
    threads = {"n_threads": int(n_threads)}
    if "X" in arrays:
        X = adelie.matrix.dense(np.asfortranarray(arrays["X"]), **threads)
    else:
        parts = arrays["data"], arrays["indices"].astype("i4"), arrays["indptr"].astype("i4")
        X = sparse.csc_matrix(parts, (len(y), len(arrays["indptr"]) - 1))
        X = adelie.matrix.sparse(X, **threads)
    glm = adelie.glm.gaussian(y) if loss == "squared" else adelie.glm.binomial((y + 1) / 2)
    settings = {"intercept": False, "early_exit": False, "progress_bar": False, **threads}
    print(flush=True)
    for line in sys.stdin:
        tolerances = {"tol": float(line), "irls_tol": float(line)}
        state = adelie.grpnet(X, glm, lmda_path=arrays["lambdas"], **tolerances, **settings)
        print(flush=True)
        sparse.save_npz(result, sparse.csr_matrix(state.betas))
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
