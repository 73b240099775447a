import json
import re
from decimal import Decimal

import pytest

from lib_worker.pipeline.update import apply_update

SCORES = [{"id": 1, "score": 6}, {"id": 2, "score": 9}, {"id": 3, "score": 8}]


@pytest.mark.parametrize(
    ("before", "update", "after"),
    [
        ({}, {"$set": {"a.b.c": 1}}, {"a": {"b": {"c": 1}}}),
        ({"a": [1]}, {"$set": {"a.2.x": 5}}, {"a": [1, None, {"x": 5}]}),
        ({"a": {"b": 1, "c": 2}}, {"$unset": {"a.b": "", "x.y": ""}}, {"a": {"c": 2}}),
        ({"a": [1, 2]}, {"$unset": {"a.0": 1, "a.7": 1}}, {"a": [None, 2]}),
        ({"a": 1}, {"$inc": {"a": -3, "b.c": 2}}, {"a": -2, "b": {"c": 2}}),
        ({"a": 3}, {"$mul": {"a": 1.5, "b": 7}}, {"a": 4.5, "b": 0}),
        ({"a": 3, "b": 3}, {"$min": {"a": 1, "b": 5, "c": 9}}, {"a": 1, "b": 3, "c": 9}),
        ({"a": 3, "b": None, "c": "x"}, {"$max": {"a": "1", "b": 0, "c": 99}}, {"a": "1", "b": 0, "c": "x"}),
        ({"a": {"b": 1}, "c": 2}, {"$rename": {"a.b": "c", "gone": "d"}}, {"a": {}, "c": 1}),
        ({"a": [1]}, {"$push": {"a": [2], "b": 3}}, {"a": [1, [2]], "b": [3]}),
        ({"a": [1, 2]}, {"$push": {"a": {"$each": [8, 9], "$position": -1, "$slice": -3}}}, {"a": [8, 9, 2]}),
        ({}, {"$push": {"a": {"$each": SCORES, "$sort": {"score": -1}, "$slice": 2}}}, {"a": SCORES[1:]}),
        ({"a": [1]}, {"$addToSet": {"a": {"$each": [1.0, True, 2, 2]}, "b": 1}}, {"a": [1, True, 2], "b": [1]}),
        ({"a": [1, True, 2, 1]}, {"$pull": {"a": 1, "b": 1}}, {"a": [True, 2]}),
        ({"a": [1, 5, "9", 7]}, {"$pull": {"a": {"$gte": 5, "$nin": [7]}}}, {"a": [1, "9", 7]}),
        ({"a": SCORES}, {"$pull": {"a": {"score": {"$lt": 9}}}}, {"a": [SCORES[1]]}),
        ({"a": SCORES}, {"$pull": {"a": {"$or": [{"id": 1}, {"score": 8}]}}}, {"a": [SCORES[1]]}),
        ({"a": [{"s": SCORES}, {}]}, {"$pull": {"a": {"s": {"$elemMatch": {"id": 2}}}}}, {"a": [{}]}),
        ({"a": [{"s": SCORES}, {}]}, {"$pull": {"a": {"s.id": {"$exists": False}}}}, {"a": [{"s": SCORES}]}),
        (
            {"a": [1, 2], "b": [1, 2], "c": []},
            {"$pop": {"a": 1, "b": -1, "c": 1, "d": 1}},
            {"a": [1], "b": [2], "c": []},
        ),
    ],
)
def test_an_update_does_what_mongodb_defines(before, update, after):
    assert json.dumps(apply_update(json.loads(json.dumps(before)), update)) == json.dumps(after)


@pytest.mark.parametrize(
    ("update", "words"),
    [
        ({"$currentDate": {"at": True}}, "unknown update operator '$currentDate'"),
        ({"n": 2}, "unknown update operator 'n'"),
        ({"$set": 1}, "takes a dict"),
        ({"$set": {"a..b": 1}}, "not a path"),
        ({"$set": {"list.$": 1}}, "not a path"),
        ({"$set": {"n.x": 1}}, "cannot be made inside"),
        ({"$set": {"list.999999999": 1}}, "past the end"),
        ({"$set": {"x": {}}, "$inc": {"x.y": 1}}, "conflict"),
        ({"$inc": {"text": 1}}, "$inc of 'text': the field holds a value of type str"),
        ({"$mul": {"n": True}}, "takes a number"),
        ({"$max": {"text": Decimal("0.5")}}, "$max of 'text': a Decimal is stored as text"),
        ({"$inc": {"n": Decimal(1)}}, "$inc of 'n': a Decimal is stored as text"),
        ({"$push": {"n": 1}}, "not a list"),
        ({"$push": {"list": {"$slice": 1}}}, "need $each"),
        ({"$pull": {"list": {"$near": 1}}}, "'$near' is not supported"),
        ({"$pop": {"list": 2}}, "takes 1"),
        ({"$rename": {"list.0": "x"}}, "into or out of a list"),
    ],
)
def test_a_wrong_update_says_what_is_wrong(update, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        apply_update({"n": 1, "text": "1", "list": [1]}, update)
