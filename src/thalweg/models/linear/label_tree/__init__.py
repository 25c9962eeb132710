"""`multiclass="tree"`: a probabilistic tree of labels, for thousands of them.

The labels are the leaves of a balanced tree, in which similar labels are neighbours. Each node has
a logistic regression for the chance that a row has one of its labels, given that it has one of its
parent's. A label's probability is the product of those along its path. A node is trained only on
the rows of its parent, and a search for the best labels visits only the likeliest nodes. So both
take time in about the logarithm of the number of labels (Jasinska and others, 2016; Prabhu and
others, 2018).

    _tree.py        the tree's shape, its probabilities, and the beam search
    _clustering.py  which labels become neighbours
    _nodes.py       the linear problems of a parent's children
    _steps.py       the classifier's steps, where they differ for a tree
"""
