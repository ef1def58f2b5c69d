"""The options that choose jobs mean the same to every command."""


def test_listing_and_holding_choose_the_same_jobs(fresh):
    for name, queue in (("a", "lab"), ("b", "lab"), ("a", "class")):
        fresh.treadle("submit", "--hold", "--name", name, "--queue", queue, "--", "true")
    for options, expected in {
        "--name a": ["1", "3"],
        "--in lab": ["1", "2"],
        "--in root.lab --name b": ["2"],
        "--in la": [],
        "--state running": [],
        "--state running --state waiting": ["1", "2", "3"],
        "--user nobody": [],
        "2 3 --name a": ["3"],
    }.items():
        listed = [job["id"] for job in fresh.json("jobs", *options.split())]
        assert listed == sorted(fresh.json("hold", *options.split())) == expected, options
