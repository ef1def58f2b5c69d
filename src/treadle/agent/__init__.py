"""Launches, isolates, watches and cleans up containers on one node.

node, link            take the manager's messages
container             one container, from its launch to its cleanup; `folder` holds its state, and `exit_status` its end
launcher, process     the launch, which goes on in `wrapper.sh` and `start_script`
hooks                 the prolog and the epilog, which run around it
relays, logs          carry its output to a log, and from there to readers
isolation/            cgroups, bubblewrap and images
meter, logs, tails    what a task uses and writes
ssh_server            runs inside a task, for `treadle tunnel`
lease, freezer        freeze the tasks when the manager is out of reach, with the help of `lease_watchdog`
"""
