"""The tables as they are now; `migrations` makes them. The SQL suits SQLite and PostgreSQL. Each `body` is JSON."""


class Table:
    def __init__(self, name: str, key: str, rest: str, since_version: int = 1) -> None:
        keys, others = key.split(), rest.split()
        columns = ", ".join(keys + others)
        self.name = name
        self.since_version = since_version
        self.key_length = len(keys)
        self.select = f"SELECT {columns} FROM {name}"
        self.put = (
            f"INSERT INTO {name} ({columns}) VALUES ({', '.join('?' * len(keys + others))}) "
            f"ON CONFLICT ({', '.join(keys)}) "
            f"DO UPDATE SET {', '.join(f'{column} = excluded.{column}' for column in others)}"
        )
        self.delete = f"DELETE FROM {name} WHERE {' AND '.join(f'{column} = ?' for column in keys)}"


RECORDS = Table("records", "kind name", "body")
JOBS = Table("jobs", "job", "stage state owner name queue project finish_ms array_id array_index tally body")
SUBMISSIONS = Table("submissions", "job", "resend_key attached extension body")
TASKS = Table("tasks", "job task", "body")
# A run has no queue if it was in several.
ALLOCATIONS = Table("runs", "job task attempt", "start_ms finish_ms size queue project gpu_model body")
STEPS = Table("steps", "job task attempt step", "body", since_version=2)
USAGE = Table("past_usage", "day_ms owner queue project gpu_model size", "held_ms", since_version=2)  # of deleted runs
AUDIT = Table("audit", "at_ms serial", "body")
TABLES = (RECORDS, JOBS, SUBMISSIONS, TASKS, ALLOCATIONS, STEPS, USAGE, AUDIT)

# A job's stage orders lists of jobs.
RUNNING, WAITING, OVER = range(3)
