"""Counts the words of a text.

Usage: python word_count.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

from headrace import Csv, Each, Every, Fields, Flow, GroupBy, Hfs, Pipe, SinkMode, TextLine
from headrace.operations import Count, ExpressionFunction, RegexSplitGenerator, Where

TEXT = """\
The race carries the water to the wheel.
The wheel turns the stones, and the water runs on.
"""

out = Path(sys.argv[1] if len(sys.argv) > 1 else "out") / "word-count"
out.mkdir(parents=True, exist_ok=True)
(out / "text.txt").write_text(TEXT)

words = Each(Pipe("lines"), "line", RegexSplitGenerator("word", r"\W+"))
words = Each(words, Where("word <> ''"))
words = Each(words, "word", ExpressionFunction(Fields.ARGS, "lower(word)"))
counts = Every(GroupBy(words, "word"), Count("n"))
ranked = GroupBy(counts, "n, word", reverse="n")

lines = Hfs(TextLine(), out / "text.txt")
result = Hfs(Csv("word string, n bigint"), out / "counts", SinkMode.REPLACE)
print(Flow("word count", sources={"lines": lines}, sinks={ranked: result}).complete())
print(*result.read().to_pylist()[:3], sep="\n")
