"""Weighs each word of each document by TF-IDF, and finds each document's most telling word.

Usage: python tf_idf.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

from headrace import (
    AggregateBy,
    CoGroup,
    CountBy,
    Each,
    Every,
    Flow,
    GroupBy,
    HashJoin,
    Hfs,
    Json,
    MemoryTap,
    Pipe,
    SinkMode,
    Unique,
)
from headrace.operations import ExpressionFunction, First, RegexGenerator

DOCUMENTS = [
    ("mill", "the wheel turns and the wheel drives the stones"),
    ("river", "the water runs and the water falls"),
    ("bread", "the stones grind the flour and flour makes bread"),
]

out = Path(sys.argv[1] if len(sys.argv) > 1 else "out") / "tf-idf"

words = Each(Pipe("documents"), "text", RegexGenerator("word", r"\w+"), "doc, word")
in_document = AggregateBy(words, "doc, word", CountBy("tf"))
documents_with = AggregateBy(in_document, "word", CountBy("df"))
documents = AggregateBy(Unique(Pipe("documents"), "doc"), [], CountBy("n"))

joined = HashJoin(CoGroup(in_document, "word", documents_with, "word"), [], documents, [])
weigh = ExpressionFunction("weight", "tf * ln(n / df)")
weights = Pipe("weights", Each(joined, weigh, "doc, word, weight"))
best = Every(GroupBy(weights, "doc", sort="weight", reverse=True, name="best"), "word", First())

keywords = MemoryTap()
Flow(
    "tf-idf",
    sources={"documents": MemoryTap("doc string, text string", DOCUMENTS)},
    sinks={weights: Hfs(Json(), out / "weights", SinkMode.REPLACE), best: keywords},
).complete()
print(*sorted(keywords.rows()), sep="\n")
