"""A Spark job that reads one shuffle twice, the second time when the executors that wrote it have left."""

import json
import sys
import time
from operator import add
from pathlib import Path

from pyspark import SparkContext

with SparkContext() as spark:
    mapped = spark.accumulator(0)

    def keyed(number):
        mapped.add(1)
        return number % 3, number

    sums = spark.parallelize(range(1000), 2).map(keyed).reduceByKey(add)
    first = sorted(sums.collect())
    Path(sys.argv[1], "shuffled").write_text("done")
    while not Path(sys.argv[1], "go").exists():
        time.sleep(0.1)
    Path(sys.argv[1], "result").write_text(json.dumps([first, sorted(sums.collect()), mapped.value]))
