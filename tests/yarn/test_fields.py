"""Each field that Hadoop's clients can send is honoured, harmless or refused, as docs/yarn.md says."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import get_args, get_origin

import pytest
from msgspec import Struct, structs

from tests.live.rig import until
from tests.yarn.conftest import NODES
from tests.yarn.hadoop import java
from tests.yarn.rig import Master, Thrown, job_of, submit_by_rpc
from treadle.yarn.manager.rest_forms import SubmissionForm, _Map
from treadle.yarn.wire import proto
from treadle.yarn.wire.containers import AllocateRequest, AllocateResponse
from treadle.yarn.wire.proto import One
from treadle.yarn.wire.submission import (
    ApplicationSubmissionContext,
    CompositePlacementConstraint,
    ContainerRetryContext,
    ExecutionTypeRequest,
    PlacementConstraint,
    PlacementConstraintTarget,
    Resource,
    ResourceRequest,
    ResourceSizing,
    RetryPolicy,
    SchedulingRequest,
    SimplePlacementConstraint,
)

MANUAL = Path(__file__).parents[2] / "docs/yarn.md"
SIZE = Resource(128, 1)
ENFORCED = ExecutionTypeRequest(2, enforced=True)


def in_the_manual(verdict):
    section = MANUAL.read_text().partition("## What a client may ask for")[2].partition("\n#")[0]
    rows = re.findall(rf"^\|(.*?)\| {verdict}\b", section, re.MULTILINE)
    return set(re.findall(r"`([\w-]+)`", "".join(rows)))


def read_by_us(kind):
    """The types of a message's or a form's fields, by their keys on the wire."""
    if issubclass(get_origin(kind) or kind, proto.Proto):
        return {str(field.number): field.item for field in proto._fields(kind)}
    return {field.encode_name: field.type for field in structs.fields(kind)}


def struct_in(kind):
    if get_origin(kind) is not _Map and isinstance(cls := get_origin(kind) or kind, type) and issubclass(cls, Struct):
        return kind
    return next(filter(None, map(struct_in, get_args(kind))), None)


def test_the_only_fields_that_are_not_read_are_those_listed_as_harmless(jdk, tmp_path):
    hadoops = defaultdict(list)
    for line in subprocess.check_output(java(tmp_path, "Fields"), text=True).splitlines():
        owner, *field = line.split()
        hadoops[owner].append(field)
    read, unread = set(), set()

    def compare(owner, kind):
        ours = read_by_us(kind)
        assert ours.keys() <= {key for key, _, _ in hadoops[owner]} > set(), owner
        for key, name, inner in hadoops[owner]:
            (read if key in ours else unread).add(name)
            if inner != "-" and struct_in(ours.get(key)) and name not in in_the_manual("Refused"):
                compare(inner, struct_in(ours[key]))

    compare("ApplicationSubmissionContextProto", ApplicationSubmissionContext)
    compare("AllocateRequestProto", AllocateRequest)
    compare("ApplicationSubmissionContextInfo", SubmissionForm)
    assert unread == in_the_manual("Harmless")
    assert set() < in_the_manual("Refused") | in_the_manual("Honoured") <= read


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"reservation": b""}, "no reservations"),
        ({"scheduling_properties": {"MULTI_NODE_SORTING_POLICY_CLASS": "a.B"}}, "no scheduling property MULTI_NODE"),
        ({"master_asks": [ResourceRequest(One(0), "*", SIZE, 1, relaxed=False)]}, "cannot demand a host"),
        ({"master_asks": [ResourceRequest(One(0), "left", SIZE, 1)]}, "cannot demand a host"),
        ({"master_asks": [ResourceRequest(One(0), "*", SIZE, 1, execution=ENFORCED)]}, "no opportunistic"),
    ],
)
def test_a_submission_is_refused(yarn, fields, cause):
    with pytest.raises(Thrown, match=cause):
        submit_by_rpc(yarn, "true", **fields)


def test_a_form_is_refused(yarn):
    reserved, served = yarn.form("true", reservation_id="reservation_1_1"), yarn.form("true")
    served["am-container-spec"]["service-data"] = {"entry": [{"key": "teleport", "value": "AA"}]}
    for form, cause in ((reserved, "no reservations"), (served, "no auxiliary service teleport")):
        status, body = yarn.http("POST", "apps", form)
        assert status == 400 and cause in body["RemoteException"]["message"]


def constrained(simple=None, composite=None, **more):
    constraint = PlacementConstraint(simple, composite)
    return AllocateRequest(
        scheduling_requests=[SchedulingRequest(1, One(0), [], ResourceSizing(1, SIZE), constraint, **more)]
    )


@pytest.mark.parametrize(
    ("heartbeat", "cause"),
    [
        (AllocateRequest([ResourceRequest(One(0), "*", SIZE, 1, execution=ENFORCED)]), "no opportunistic"),
        (constrained(execution=ENFORCED), "no opportunistic"),
        (constrained(composite=CompositePlacementConstraint(3, [], [One(b"")])), "no delayed 'or'"),
        (constrained(SimplePlacementConstraint("node", [PlacementConstraintTarget(3, "", [])], 0, 0, 1)), "SELF"),
    ],
)
def test_an_ask_is_refused(yarn, heartbeat, cause):
    with Master(yarn) as master, pytest.raises(Thrown, match=f"InvalidResourceRequest.*{cause}"):
        master.scheduler("allocate", heartbeat, AllocateResponse)


def test_a_resize_is_refused_and_an_opportunistic_container_is_an_ordinary_one(yarn):
    ask = ResourceRequest(One(0), "*", SIZE, 1, execution=ExecutionTypeRequest(2))
    with Master(yarn) as master:
        reply = master.scheduler("allocate", AllocateRequest([ask], updates=[b"\x08\x07"]), AllocateResponse)
    (refusal,) = reply.refused_updates
    assert (len(reply.granted), refusal.value) == (1, b"\x08\x07") and "cannot change" in refusal.key


@pytest.mark.parametrize(("least", "most", "node"), [(1, 2**31 - 1, "left"), (0, 0, "right")])
def test_an_attribute_with_no_operator_goes_by_the_cardinality(yarn, least, most, node):
    yarn.cluster.head.treadle("attributes", "add", "left:disk=ssd right:disk=hdd")
    on_ssd = SimplePlacementConstraint("node", [PlacementConstraintTarget(1, "disk", ["ssd"])], least, most, 1)
    with Master(yarn) as master:
        (container,) = master.scheduler("allocate", constrained(on_ssd), AllocateResponse).granted
    yarn.cluster.head.treadle("attributes", "remove", "left:disk right:disk")
    assert container.node.host == NODES[node]


def test_a_priority_below_zero_counts(yarn):
    assert [yarn.get(f"apps/{yarn.submit('true', priority=each)}/priority")["priority"] for each in (-5, -1)] == [-5, 0]


def test_a_command_that_fails_runs_again_as_its_retry_context_says(yarn):
    some, every = RetryPolicy.ON_SPECIFIC_CODES, RetryPolicy.ON_ALL_ERRORS
    cases = [  # the rule, the code of each failure, and then how many runs there are and how the last ends
        (ContainerRetryContext(every, most=1), 7, 2, 7),
        (ContainerRetryContext(every, most=-1), 7, 3, 0),
        (ContainerRetryContext(every, most=-1), 137, 1, 137),
        (ContainerRetryContext(some, [6, 7], most=1), 7, 2, 7),
        (ContainerRetryContext(some, [6], most=1), 7, 1, 7),
        (ContainerRetryContext(every, most=1, pause_ms=2000, failure_window_ms=1000), 7, 3, 0),
        (ContainerRetryContext(most=5), 7, 1, 7),
    ]
    with Master(yarn) as master:
        reply = master.beat(0, len(cases))
        for container, (rule, code, _, _) in zip(reply.granted, cases, strict=True):
            command = f"echo ran | tee -a runs; sed -n 3p runs | grep -q . || exit {code}"
            master.start(container.node, master.node_tokens[str(container.node)], container.token, command, retry=rule)
        until(lambda: master.beat() and len(master.ended) == len(cases))
    for container, (_, _, runs, code) in zip(reply.granted, cases, strict=True):
        output = yarn.logs(job_of(master.id), f"--task={container.id.number - 2}")
        assert (output.splitlines().count("ran"), master.ended[str(container.id)].exit_status) == (runs, code)
