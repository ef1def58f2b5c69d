"""fair-scheduler.xml, and the Fair scheduler's keys in yarn-site.xml."""

from treadle.config.hadoop.fair.allocations import read_allocations
from treadle.config.hadoop.fair.rules import read_rules
from treadle.config.hadoop.fair.site import read_site_keys
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import Element
from treadle.model.settings.fair import FairSettings
from treadle.model.settings.yarn import YarnSettings


def read_fair(properties: Properties, yarn: YarnSettings, allocations: Element) -> FairSettings:
    declared = read_allocations(properties, yarn, allocations)
    return FairSettings(**declared, **read_site_keys(properties, yarn), rules=read_rules(properties, allocations))
