"""Solving problems that share X together: the classes of one-vs-rest, labels, or targets.

A *stack* is several such problems, whose weights are the columns of one table.
Each pass over X then serves all of them, and so does any factorisation. Each problem keeps its own
duality gap. One that its stack leaves unproven goes on alone from there, so a stack can waste time,
but never changes what a fit promises.

    _stack.py        the problems as one objective, and each one's proof
    _dual_ascent.py  dual coordinate ascent on up to 16 problems at a time
    _ridge.py        the normal equations, for any number of squared losses
    _runs.py         from those two to each problem's solution and report
"""
