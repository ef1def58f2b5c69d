"""Hadoop's access control lists: users, a space, then groups, each with commas between."""


def allows(acl: str, user: str, groups: tuple[str, ...]) -> bool:
    listed_users, _, listed_groups = acl.partition(" ")
    if "*" in (listed_users.strip(), listed_groups.strip()):
        return True
    if user in [name.strip() for name in listed_users.split(",")]:
        return True
    return any(name.strip() in groups for name in listed_groups.split(","))
