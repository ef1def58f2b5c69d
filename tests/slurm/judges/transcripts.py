"""Types a case into a cluster, and writes down all that came of it."""

import re
import shlex
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FIRST_ID = 700_001  # on both clusters, so that no other number is taken for a job's id
_ID = re.compile(r"(?<![1-9])70\d{4}(?!\d)")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_DATE_LINE = re.compile(r"^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}$", re.M)
_SECONDS_RUN = re.compile(r"(?<![\d:=|-])0:[0-5]\d(?![\d:])")  # a time used that is under a minute
_PROCESS_OR_ADDRESS = re.compile(r"(_PID|_PORT|_IPADDR)=[\d.]+")


def written_cases():
    """The text of each case in `cases/`, by its file and the title on its `##` line."""
    cases = {}
    for path in sorted(HERE.glob("cases/*.sh")):
        _, *parts = re.split(r"^## (.*)\n", path.read_text(), flags=re.M)
        cases |= {f"{path.stem}: {title}": text for title, text in zip(parts[::2], parts[1::2], strict=True)}
    return cases


def transcript(lab, case):
    """The case's output, errors and exit code, and each file that it leaves, other than hidden ones and scripts."""
    prelude = f"PATH={shlex.quote(str(HERE / 'bin'))}:$PATH; . {shlex.quote(str(HERE / 'prelude.sh'))}\n"
    with tempfile.TemporaryDirectory(prefix="case-") as name:
        folder = Path(name)
        try:
            result = lab.run(prelude + case, cwd=folder, timeout_s=150)
            parts = {"output": result.stdout, "errors": result.stderr, "exit code": f"{result.returncode}\n"}
            for path in sorted(folder.rglob("[!.]*")):
                if path.is_file() and path.suffix != ".sh":
                    parts[f"file {path.relative_to(folder)}"] = path.read_text()
        finally:
            lab.out(
                prelude + "idle || { scancel --partition main; scancel --partition short; eventually idle; }",
                cwd=folder,
            )
    return _normalised("".join(f"--- {title}\n{text}" for title, text in parts.items()).replace(name, "<folder>"))


def _normalised(text):
    """Hides only what would differ between two runs on one cluster. Ids are numbered as they first appear."""
    ids = {}
    text = _ID.sub(lambda match: ids.setdefault(match[0], f"<id{len(ids) + 1:02}>"), text)
    text = _DATE_LINE.sub("<date>", _MOMENT.sub("<date and the time>", text))
    return _PROCESS_OR_ADDRESS.sub(r"\1=<number>", _SECONDS_RUN.sub("0:<s", text))
