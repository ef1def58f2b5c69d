from pathlib import Path

import pytest

from treadle.manager.store.sqlite import file_system_of

MOUNTS = rb"""/dev/sda1 / ext4 rw 0 0
auto.lab /lab autofs rw 0 0
head:/lab /lab nfs4 rw 0 0
 /lab/my\040scratch tmpfs rw 0 0
"""


@pytest.mark.parametrize(
    ("path", "kind"), [("/lab", "nfs4"), ("/lab/a/b", "nfs4"), ("/labs", "ext4"), ("/lab/my scratch/a", "tmpfs")]
)
def test_a_folder_is_on_the_nearest_and_latest_mount(path, kind):
    assert file_system_of(Path(path), MOUNTS) == kind
