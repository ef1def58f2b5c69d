import pytest

from treadle.model.attributes import Attribute
from treadle.model.errors import InputError
from treadle.model.resources import Resources
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.load import read_nodes

SETTINGS = ReplaySettings()


def test_sls_node_files(data):
    assert len(read_nodes(data / "traces/sls/nodes.json", SETTINGS)) == 19
    nodes = read_nodes(data / "traces/sls/nodes-with-resources.json", SETTINGS)
    assert [(node.resources.memory_mib, node.resources.cpu_milli) for node in nodes] == [
        (2048, 6000),
        (10240, 10000),
        (10240, 10000),
        (6144, 12000),
    ]
    assert (nodes[2].labels, nodes[2].exclusive, nodes[2].rack) == (("label1", "label2"), True, "/rack1")


def test_alibabas_node_list(data):
    nodes = read_nodes(data / "traces/alibaba-gpu-2023/openb_node_list_all_node.csv", SETTINGS)
    models = [device.model for node in nodes for device in node.devices]
    assert (len(nodes), len(models), models.count("T4")) == (1523, 6212, 842)
    assert sum(node.resources.cpu_milli for node in nodes) == 125_514_000
    assert sum(node.resources.memory_mib for node in nodes) == 612_028_416


def test_nodes_carry_attributes_labels_and_devices(save):
    devices = [
        {"model": "A100", "memory": "40G", "count": 2},
        {"model": "T4", "attributes": "ecc"},
        {"kind": "nec.com/ve"},
    ]
    entry = {
        "node": "a",
        "labels": "fast(exclusive = false)",
        "attributes": {"cuda(version)": "12.2"},
        "devices": devices,
    }
    (node,) = read_nodes(save([{"rack": "r", "nodes": [entry]}]), SETTINGS)
    assert (node.labels, node.exclusive, node.attributes) == (("fast",), False, (Attribute("cuda", "12.2", "version"),))
    assert [(each.id, each.model, each.memory_mib) for each in node.devices] == [
        ("0", "A100", 40960),
        ("1", "A100", 40960),
        ("2", "T4", 0),
        ("0", "", 0),
    ]
    assert node.resources.named_milli == (("gpu", 3000), ("nec.com/ve", 1000))


def test_a_table_of_nodes(save):
    text = (
        'Name,Count,Memory (GB),CPUs,GPUs,GPU model,Attributes\nbig,2,512,64,1,H100,"os=debian,spot"\nlogin,,16,4,,,\n'
    )
    nodes = read_nodes(save(text), SETTINGS)
    assert [node.name for node in nodes] == ["big0", "big1", "login"]
    assert (nodes[1].resources.memory_mib, nodes[1].devices[0].model, len(nodes[1].attributes)) == (524288, "H100", 2)


def test_the_short_form():
    nodes = read_nodes("2 x 64G, 16 cpus, 4 gpus, model=A100 + 1 + 1x8G,rack=old,label=slow", SETTINGS)
    assert [node.name for node in nodes] == ["node0", "node1", "node2", "node3"]
    assert (nodes[1].resources, nodes[1].devices[3].model) == (Resources(65536, 16000, (("gpu", 4000),)), "A100")
    assert nodes[2].resources == SETTINGS.node_size
    assert (nodes[3].resources, nodes[3].rack, nodes[3].labels) == (Resources(8192, 10000), "/old", ("slow",))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("0", "--nodes: count: it must be at least 1"),
        ("3 x lots", "--nodes: 'lots' is not an amount"),
        ("999999999", "--nodes: more than the limit of 200,000 nodes"),
        ("nowhere.json", "nowhere.json: No such file or directory"),
        ([{"nodes": [{"node": "a"}, {"node": "a"}]}], "node a is listed twice"),
        ([{"nodes": [{"node": "a", "vcores": -2}]}], "line 1, node a: '-2' is not a count"),
        ([{"nodes": [{"vcores": 2}]}], "a node has no name"),
        ([{"nodes": [{"node": "a", "devices": [{"modle": "T4"}]}]}], "unknown field modle"),
        (
            [{"nodes": [{"node": "a", "attributes": "v=1"}, {"node": "b", "attributes": {"v": 1}}]}],
            "v is a string on a",
        ),
        ([{"nodes": []}], "it lists no node"),
    ],
)
def test_bad_nodes(save, given, message):
    with pytest.raises(InputError, match=message):
        read_nodes(save(given) if isinstance(given, list) else given, SETTINGS)


def test_a_trace_without_nodes_gets_a_stated_cluster_on_which_it_fits(read):
    workload = read(
        "id,submit,duration,tasks,gang,memory,gpus,where\na,0,1,5,yes,40G,2,gpu.model = T4\nb,9999,1,1,,1G,,\n"
    )
    assert [node.resources for node in workload.nodes] == [Resources(40960, 10000, (("gpu", 2000),))] * 5
    assert "'5 x memory=40960, cpu=10, gpu=2'" in workload.notes[0]
    assert "constraints are passed over" in workload.warnings[0]
    assert read_nodes("5 x memory=40960, cpu=10, gpu=2", SETTINGS) == workload.nodes


def test_what_a_table_of_nodes_leaves_unsaid_draws_a_warning(read, save):
    nodes = save("name,memory,cpus,gpu_modle\na,8G,4,T4\nb,,4,T4\n", "nodes.csv")
    assert read("id,duration\na,5\n", nodes=nodes).warnings == [
        "nodes.csv: columns passed over: gpu_modle",
        "nodes.csv: rows with no memory, which get that of replay.node_size: 1",
    ]


def test_null_in_a_file_of_nodes_says_nothing(save):
    nodes = save([{"rack": "r", "nodes": [{"node": "a", "labels": None, "vcores": None}]}])
    assert [(node.labels, node.resources) for node in read_nodes(nodes, SETTINGS)] == [((), SETTINGS.node_size)]


def test_json_under_a_comment_is_not_taken_for_a_table(save):
    with pytest.raises(InputError, match="not a list of nodes in a known format"):
        read_nodes(save('// ours\n{"rack": "r", "nodes": [{"node": "a", "memory": 1}]}'), SETTINGS)
