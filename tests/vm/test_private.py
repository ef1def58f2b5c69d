"""A user's own manager, under logind's settings for a logout."""

import pytest

JOB = "treadle submit -- sh -c 'touch /dev/shm/$USER; until [ -e go ]; do sleep 1; done; ls /dev/shm/$USER'"


def configure_logind(vm, kill):
    vm.write("/etc/systemd/logind.conf.d/test.conf", f"[Login]\nKillUserProcesses={kill}\nUserStopDelaySec=0\n")
    vm.run("systemctl restart systemd-logind")


@pytest.mark.parametrize(("user", "kill"), [("ann", "no"), ("bob", "yes")])
def test_a_job_and_its_shared_memory_outlive_a_logout(vm, user, kill):
    configure_logind(vm, kill)
    said = vm.run(f"{JOB} && until [ -e /dev/shm/$USER ]; do sleep 1; done", user=user, login=True)
    assert ("enable-linger" in said) == (kill == "yes")
    vm.until(f"loginctl show-user {user} --property=State | grep -E 'closing|lingering'")
    ending = "touch go; treadle wait 1 >/dev/null && treadle logs 1 && treadle down >/dev/null"
    assert vm.run(ending, user=user, login=True) == f"/dev/shm/{user}"


def test_a_user_who_may_not_linger_is_told(vm):
    configure_logind(vm, "yes")
    vm.run("useradd --create-home cy; systemctl mask --now polkit")
    assert "KillUserProcesses and RemoveIPC on" in vm.run("treadle doctor", user="cy", login=True)
    assert "this machine ends your processes when you log out" in vm.run(JOB, user="cy", login=True)
