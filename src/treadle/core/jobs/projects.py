"""Which project a job is charged to."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from treadle.model.errors import Refused, nearest_hint
from treadle.model.job import JobSpec
from treadle.model.settings import Settings


def member_names(user: str, groups: Sequence[str] | None, settings: Settings) -> set[str]:
    """All by which a list of members may name the user."""
    return {user, *[f"@{group}" for group in (*(groups or ()), *settings.groups.get(user, ()))]}


def is_member(names: Collection[str], members: Sequence[str] | None) -> bool:
    return members is None or any(member in names for member in members)


def default_project(names: Collection[str], settings: Settings) -> str:
    listing = [name for name, each in settings.projects.items() if is_member(names, each.members or ())]
    return str(listing[0] if listing else settings.scheduler.default_project)


def with_project(spec: JobSpec, settings: Settings) -> JobSpec:
    """The job with the project that it is charged to. Raises Refused if it may not have the one that it names.

    A name that the settings lack is only a label. A user who has a default project cannot escape its budget by one.
    """
    if not settings.projects and not settings.scheduler.default_project:
        return spec
    names = member_names(spec.user, spec.groups, settings)
    default = default_project(names, settings)
    if not spec.project:
        return replace(spec, project=default) if default else spec
    known = {name.lower(): name for name in (*settings.projects, default)}  # Slurm ignores their case
    project: str = spec.project if spec.project in settings.projects else known.get(spec.project.lower(), "")
    if not project and default:
        hint = nearest_hint(spec.project, settings.projects) or "; `treadle projects` lists them"
        raise Refused(f"there is no project {spec.project}{hint}")
    members = settings.projects[project].members if project in settings.projects else None
    # A trace may not say what groups its users were in.
    unknown = spec.groups is None and spec.user not in settings.groups and any(it[:1] == "@" for it in members or ())
    if not unknown and not is_member(names, members):
        raise Refused(f"{spec.user} is not a member of the project {project} (projects.{project}.members)")
    return replace(spec, project=project or spec.project)


def charged_to(spec: JobSpec, settings: Settings) -> str:
    """The job's project, or none if it would be refused."""
    try:
        return str(with_project(spec, settings).project)
    except Refused:
        return ""
