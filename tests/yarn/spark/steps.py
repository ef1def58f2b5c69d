"""A Spark job that does a shuffle for each file step-N that appears in a folder, and writes its answer beside it."""

import json
import sys
import time
from operator import add
from pathlib import Path

from pyspark import SparkContext, TaskContext

folder, steps = Path(sys.argv[1]), int(sys.argv[2])


def where(_):
    import os

    gpus = TaskContext.get().resources().get("gpu")
    time.sleep(0.3)  # so that one executor cannot do it all
    return os.environ.get("TREADLE_NODE", ""), gpus.addresses[0] if gpus else ""


with SparkContext() as spark:
    for step in range(steps):
        while not (folder / f"step-{step}").exists():
            time.sleep(0.1)
        executors = int((folder / f"step-{step}").read_text() or 1)
        places = set()
        while len(places) < executors:
            places |= set(spark.parallelize(range(4), 4).map(where).collect())
        sums = spark.parallelize(range(1000), 4).map(lambda number: (number % 3, number)).reduceByKey(add).collect()
        (folder / f"answer-{step}").write_text(json.dumps({"sums": sorted(sums), "places": sorted(places)}))
