import json

from click.testing import CliRunner

from benchmarks import packing
from treadle.cli.group import treadle

NODES = "sn,cpu_milli,memory_mib,gpu,model\nplain,8000,8192,0,\nsmall,8000,8192,2,T4\nlarge,8000,8192,2,A100\n"
PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec
pair,1000,1024,2,1000,A100
half,1000,1024,1,500,
too many,1000,1024,2,1000,
=rest,1000,1024,1,500,
cpu,1000,1024,0,0,
"""


def fill(pods, nodes, out):
    arguments = ["fill", str(pods), "--nodes", str(nodes), "--out", str(out), "--json"]
    return json.loads(CliRunner().invoke(treadle, arguments, catch_exceptions=False).stdout)


def test_each_task_is_offered_once_and_one_that_fits_nowhere_is_passed_over(tmp_path):
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "pods.csv").write_text(PODS)
    reply = fill(tmp_path / "pods.csv", tmp_path / "nodes.csv", tmp_path)
    assert (reply["placed"], reply["gpu_demand_percent"], reply["gpu_allocation_percent"]) == (4, 125, 75)
    placed = (tmp_path / "placements.csv").read_text().splitlines()
    assert placed == ["task,node,devices", "pair,large,0+1", "half,small,0", "'=rest,small,0", "cpu,plain,"]


def test_alibabas_pods_pack_more_tightly_than_under_fgd(data, tmp_path):
    source = data / "traces/alibaba-gpu-2023"
    nodes = [node for node in packing.read(source / "openb_node_list_all_node.csv") if int(node["gpu"])]
    pods = packing.read(source / "openb_pod_list_gpuspec33.csv")
    at_130, at_100, _ = packing.fill_once("treadle", pods, nodes, 1, tmp_path)
    assert at_130 > 96.1 and at_100 > packing.FGD["gpuspec33"][1]
