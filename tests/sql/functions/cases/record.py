"""Records Spark's answer to each case that has none yet. It needs PySpark and Java.

PYTHONPATH=tests python tests/sql/functions/cases/record.py
"""

import json

from support.function_cases import ANSWERS, TABLE, cases, plain, recorded
from support.spark import spark_session


def answer(spark, query):
    from pyspark.errors import PySparkException

    try:
        result = spark.sql(query)
        rows = [[plain(value) for value in row] for row in result.collect()]
    except PySparkException as error:
        return {"error": error.getCondition()}
    return {"types": [field.dataType.simpleString() for field in result.schema], "rows": rows}


def main():
    spark = spark_session()
    spark.sparkContext.setLogLevel("OFF")
    spark.sql(TABLE).createOrReplaceTempView("t")
    known = recorded()
    answers = (known.get(c.line) or {"case": c.line, **answer(spark, c.in_spark)} for c in cases())
    lines = [json.dumps(each, ensure_ascii=False) for each in answers]
    ANSWERS.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
