"""The tagger on published corpora."""

import thalweg as tw
from benchmarks.chunking import TEMPLATE


def test_chunking_has_crfsuites_pairs_and_span_f1(data):
    train, test = (tw.read_sequences(data / f"conll2000/{n}.txt.xz") for n in ("train", "test"))
    model = tw.SequenceTagger(C=0.5, template=TEMPLATE).fit(train.X, train.y)
    assert (len(model.attributes_), model.coef_.nnz) == (335_674, 452_610)
    assert model.report_.n_passes < 200
    assert tw.metrics.span_f1(test.y, model.predict(test.X)) >= 0.936


def test_parts_of_speech_with_the_default_template(data):
    paths = (data / f"ud-ewt/en_ewt-ud-{name}.filtered.conllu.xz" for name in ("dev", "test"))
    train, test = map(tw.read_sequences, paths)
    assert (train.X.edges[-1], len(train.X)) == (15_288, 1190)
    assert tw.SequenceTagger().fit(train.X, train.y).score(test.X, test.y) > 0.9
