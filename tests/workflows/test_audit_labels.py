import numpy as np
import pytest

from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.labels import match_labels

NLI = ["entailment", "neutral", "contradiction"]
UNNAMED = ["LABEL_0", "LABEL_1", "LABEL_2"]


@pytest.mark.parametrize(
    ("model", "data", "label_map", "targets"),
    [
        (["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], NLI, None, [2, 1, 0]),
        (["NON_HATEFUL", "Hateful"], ["hateful", "non-hateful"], None, [1, 0]),
        (["True", "False"], ["0", "1"], None, [1, 0]),
        (["1", "-1"], ["-1", "1"], None, [1, 0]),
        (["a", "A"], ["A", "a"], None, [1, 0]),
        (NLI, ["contradiction", "entailment"], None, [1, -1, 0]),
        (UNNAMED, ["0", "2"], None, [0, -1, 1]),
        (["NEGATIVE", "POSITIVE"], ["0", "1"], None, [0, 1]),
        (UNNAMED, NLI, ["0=2", "1=0", "2=1"], [2, 0, 1]),
        (UNNAMED, NLI, ["LABEL_0=contradiction", "label_1=Entailment", "2=neutral"], [2, 0, 1]),
        (NLI, ["entailment", "other"], ["neutral=other", "contradiction=other"], [0, 1, 1]),
    ],
)
def test_classes_are_paired(model, data, label_map, targets):
    match = match_labels(model, data, label_map)
    assert match.targets.tolist() == targets


@pytest.mark.parametrize(
    ("model", "data", "label_map", "message"),
    [
        (["POSITIVE", "NEGATIVE"], ["neg", "pos"], None, "could not be matched"),
        (UNNAMED, NLI, None, "LABEL_0=neutral LABEL_1=contradiction LABEL_2=entailment"),
        (UNNAMED, ["1", "2", "3"], None, "offset of"),
        (["POSITIVE", "NEGATIVE"], ["0", "1"], None, "POSITIVE=1 NEGATIVE=0"),
        (NLI, ["0", "1", "2"], None, "could not be matched"),
        (["0", "1"], ["1", "2"], None, "could not be matched"),
        (UNNAMED, ["neg", "pos"], None, "could not be matched"),
        (UNNAMED, NLI, ["LABEL_0=neutral"], "LABEL_1, LABEL_2 could not be matched"),
        (UNNAMED, NLI, ["LABEL_0"], "MODEL_CLASS=DATA_CLASS"),
        (UNNAMED, NLI, ["LABEL_0=nuetral"], "Did you mean 'neutral'"),
        (UNNAMED, NLI, ["LABEL_7=neutral"], "Unknown class of the model"),
        (UNNAMED, NLI, ["0=neutral", "LABEL_0=entailment"], "two meanings"),
    ],
)
def test_what_would_be_a_guess_is_refused(model, data, label_map, message):
    with pytest.raises(InputError, match=message):
        match_labels(model, data, label_map)


def test_logits_follow_their_classes():
    match = match_labels(UNNAMED, NLI, ["0=2", "1=0", "2=1"])
    assert match.in_data_order(np.array([[10, 11, 12]])).tolist() == [[11, 12, 10]]
