"""What to do about each auxiliary service that yarn-site.xml lists. None of their classes can be loaded here."""

import json
import re

from treadle.config.files import refusal
from treadle.config.hadoop.nodes import NODE
from treadle.config.hadoop.properties import Properties

_KEY = f"{NODE}aux-services"
_BUILT_IN = ("mapreduce_shuffle", "mapreduce.shuffle")
_ADVICE = {
    "tez_shuffle": (
        "take it out, and in tez-site.xml set tez.am.shuffle.auxiliary-service.id to mapreduce_shuffle,"
        " which is built in"
    ),
    "timeline_collector": "take it out, as Treadle has no timeline service",
}


def advise_on_services(properties: Properties) -> dict[str, str]:
    """By name, the warning that is due unless `node.aux_services` has it."""
    names = [name for name in properties.names(_KEY) if name not in _BUILT_IN]
    lack = "is not running, so containers that ask for it are refused"
    return {
        name: str(refusal(properties.origins.get(_KEY), _KEY, f"{name} {lack}; {_advice(properties, name)}"))
        for name in names
    }


def _advice(properties: Properties, name: str) -> str:
    if name in _ADVICE:
        return _ADVICE[name]
    if not re.fullmatch(r"spark\w*_shuffle\w*", name):
        return f'take it out, or under [node.aux_services] in treadle.toml give its command: {name} = ["..."]'
    if properties.trimmed("spark.authenticate", "").lower() == "true":
        return "Treadle cannot host it with spark.authenticate; take it out, and unset spark.shuffle.service.enabled"
    port = properties.integer("spark.shuffle.service.port", None)
    options = "-Dspark.local.dir=." + (f" -Dspark.shuffle.service.port={port}" if port else "")
    java = f"java -cp '/opt/spark/jars/*' {options} org.apache.spark.deploy.ExternalShuffleService"
    command = json.dumps(["sh", "-c", f"SPARK_LOCAL_DIRS=$LOCAL_DIRS exec {java}"])
    return f"under [node.aux_services] in each node's treadle.toml, write this with your path: {name} = {command}"
