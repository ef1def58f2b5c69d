"""Faults of release 0.1.0, each with a seed and the fewest of its steps that show it, and the violation that follows.

A change to what a seed draws changes its scenario. `python -m tests.simulation known`, run against that release, then
says which rows need a new seed.
"""

KNOWN_FAULTS = (
    ("A manager that is away for a lease kills tasks", 4, (3, 13, 24, 32), "survival: .* no cause"),
    ("So does a database that is away", 0, (47, 52, 53), "survival: .* no cause"),
    ("A success during an outage is called a timeout", 52, (11, 14, 29), "verdict: .* time limit"),
    ("A job's time includes the outage", 25, (1, 15), "times: job"),
    ("A clock that is ahead deletes history", 37, (28, 54), "memory: .* vanished"),
    ("It charges time that never passed", 37, (53, 54), "usage: more"),
    ("It ends running jobs", 23, (8, 15), "verdict: .* time limit"),
    ("It stays ahead for good", 37, (54,), "times: all clocks"),
    ("A restored backup runs a job that was killed since", 451, (31, 33, 34, 36), "restore:"),
    ("It revives a revoked token", 676, (1, 10, 13, 16, 19), "tokens: a token works"),
    ("A task that runs again gets no input", 33, (17,), "verdict: .* without its input"),
    ("`retry` drops `--after`", 2, (1, 3, 5, 11, 53), "dependencies:"),
    ("A longer limit loses the second warning", 467, (7, 16, 19), "warning:"),
    ("`remove --force` runs a task twice", 9, (0, 6, 13), "once:"),
    ("A copied key runs a task twice", 5, (3, 4), "once:"),
    ("Moving a job rewrites its past usage", 0, (11, 20), "usage: .* had used"),
    ("Removing a booked node gives 500", 129, (1, 21), "errors: .* answers 500"),
    ("The manager then never starts again", 129, (1, 21), "restarts:"),
    ("A node that lacks a mount uses up retries", 50, (14, 15, 16), "verdict: .* no such folder"),
    ("A `change` that is refused changes some of its jobs", 24, (27, 34, 36, 37, 41), "refusal:"),
    ("A deleted user's token works", 8, (3,), "tokens: a token works"),
    ("A revoked token keeps following logs", 17, (28, 29, 44), "tokens: .* still follows"),
)
