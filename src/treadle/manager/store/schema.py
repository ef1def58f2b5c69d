"""The tables, in SQL that SQLite and PostgreSQL both take. Each `body` is JSON."""

VERSION = 1


class Table:
    def __init__(self, name: str, key: str, rest: str) -> None:
        keys, others = ([column.split()[0] for column in columns.split(",")] for columns in (key, rest))
        self.name = name
        self.key_length = len(keys)
        self.create = f"CREATE TABLE IF NOT EXISTS {name} ({key}, {rest}, PRIMARY KEY ({', '.join(keys)}))"
        self.select = f"SELECT {', '.join(keys + others)} FROM {name}"
        self.put = (
            f"INSERT INTO {name} VALUES ({', '.join('?' * len(keys + others))}) ON CONFLICT ({', '.join(keys)}) "
            f"DO UPDATE SET {', '.join(f'{column} = excluded.{column}' for column in others)}"
        )
        self.delete = f"DELETE FROM {name} WHERE {' AND '.join(f'{column} = ?' for column in keys)}"


RECORDS = Table("records", "kind TEXT, name TEXT", "body TEXT")
JOBS = Table(
    "jobs",
    "job BIGINT",
    "stage INTEGER, state TEXT, owner TEXT, name TEXT, queue TEXT, finish_ms BIGINT, tally TEXT, body TEXT",
)
SUBMISSIONS = Table("submissions", "job BIGINT", "resend_key TEXT UNIQUE, attached INTEGER, body TEXT")
TASKS = Table("tasks", "job BIGINT, task INTEGER", "body TEXT")
RUNS = Table(
    "runs", "job BIGINT, task INTEGER, attempt INTEGER", "start_ms BIGINT, finish_ms BIGINT, size TEXT, body TEXT"
)
AUDIT = Table("audit", "at_ms BIGINT, serial BIGINT", "body TEXT")
TABLES = (RECORDS, JOBS, SUBMISSIONS, TASKS, RUNS, AUDIT)

# A job's stage orders lists of jobs.
RUNNING, WAITING, OVER = range(3)

CREATE = (
    *(table.create for table in TABLES),
    "CREATE INDEX IF NOT EXISTS jobs_listed ON jobs (stage, job DESC)",
    "CREATE TABLE IF NOT EXISTS charge (holder TEXT UNIQUE, beat BIGINT)",
    "INSERT INTO charge SELECT '', 0 WHERE NOT EXISTS (SELECT 1 FROM charge)",
    f"INSERT INTO version SELECT {VERSION} WHERE NOT EXISTS (SELECT 1 FROM version)",
)
CREATE_VERSION = "CREATE TABLE IF NOT EXISTS version (number INTEGER)"
