"""The unit, and the Debian package as an admin meets it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.agent.daemon.harness import eventually
from tests.support import ROOT

UNIT = ROOT / "packaging/insitu.service"

# This host as it is, but with no network, no compiler, not the Python that was packaged, and every
# write kept in memory. When its first process ends, its files and processes are gone.
_THROWAWAY = """
set -e
mount -t tmpfs -o mode=755 none /run
for folder in etc home root tmp usr var; do
    layer=/run/layers/$folder
    mkdir -p "$layer/upper" "$layer/work"
    chmod --reference="/$folder" "$layer/upper"
    options=lowerdir=/$folder,upperdir=$layer/upper,workdir=$layer/work
    mount -t overlay -o "$options" none "/$folder"
done
mount -t tmpfs -o mode=755 none /srv
mount -t tmpfs none "$0"
for compiler in /usr/bin/cc /usr/bin/gcc /usr/bin/g++ /usr/bin/clang /usr/bin/ld; do
    if [ -e "$compiler" ]; then mount --bind /dev/null "$compiler"; fi
done
echo ready
read -r _
"""


class Host:
    def __init__(self, pid):
        self.root = Path(f"/proc/{pid}/root")
        self._enter = [shutil.which("nsenter"), f"--target={pid}", "--mount", "--net"]
        self._enter.append(f"--pid=/proc/{pid}/ns/pid_for_children")

    def start(self, script):
        return subprocess.Popen(
            [*self._enter, "/bin/sh", "-ec", f"cd /srv\n{script}"],
            env={"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8", "HOME": "/root"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, script, expect=0):
        process = self.start(script)
        out, err = process.communicate()
        assert process.returncode == expect, (script, out, err)
        return out

    def admin(self, command, expect=0):
        """Through sudo, and with the umask that hardening guides ask for."""
        return self.run(f"umask 077; runuser -u maria -- sudo insitu {command}", expect)


@pytest.fixture
def package(tmp_path):
    if os.geteuid() != 0 or os.environ.get("INSITU_TEST_PACKAGE") != "1":
        pytest.skip("needs root and INSITU_TEST_PACKAGE=1")
    if Path("/var/lib/insitu").exists():
        pytest.skip("this host already has a site in /var/lib/insitu")
    built = subprocess.check_output(
        [ROOT / "packaging/build-deb", tmp_path / "dist"],
        env=os.environ | {"INSITU_DEB_LEVEL": "1"},
        text=True,
    )
    yield Path(built.strip())
    shutil.rmtree(tmp_path / "dist")


@pytest.fixture
def host(package):
    namespaces = ["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    python = subprocess.check_output(["uv", "python", "find", "--system"], cwd=ROOT, text=True)
    with subprocess.Popen(
        ["unshare", *namespaces, "sh", "-c", _THROWAWAY, Path(python.strip()).resolve().parents[1]],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as first:
        assert first.stdout.readline() == "ready\n"
        made = Host(first.pid)
        shutil.copy(package, made.root / "srv/insitu.deb")
        yield made


def test_the_unit_is_hardened():
    analysis = subprocess.check_output(
        ["systemd-analyze", "security", "--offline=true", UNIT], text=True
    )
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", analysis)[1]) <= 2.5
    settings = set(UNIT.read_text().splitlines())
    assert settings >= {"User=insitu", "PrivateNetwork=yes", "OOMPolicy=continue"}


def test_a_python_that_needs_this_machines_libraries_is_refused(tmp_path):
    if not (debians := Path("/usr/bin/python3")).exists():
        pytest.skip("needs the system's own Python")
    command = [debians, ROOT / "packaging/copy-python", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"not relocatable.* libz\.so.*\nRun `uv python install`", done.stderr)


def start_service(host):
    """As systemd would, but for the unit's sandbox."""
    unit = dict(re.findall(r"^(\w+)=(.*)$", UNIT.read_text(), re.MULTILINE))
    run, logs = f"/run/{unit['RuntimeDirectory']}", f"/var/log/{unit['LogsDirectory']}"
    daemon = host.start(
        f"install -d -o {unit['User']} {run}; umask {unit['UMask']}\n"
        f"exec runuser -u {unit['User']} -- env {unit['Environment']} RUNTIME_DIRECTORY={run}"
        f" LOGS_DIRECTORY={logs} sh -c 'echo $$ >{run}/pid; exec {unit['ExecStart']}'"
    )
    said = []
    while "Ready" not in (line := daemon.stderr.readline()):
        assert line, said
        said.append(line)
    return daemon


@pytest.mark.package
@pytest.mark.timeout(1200)
def test_install_work_upgrade_and_remove(host, quick_kit, keys, files):
    srv = host.root / "srv"
    (srv / "ours").mkdir(mode=0o755)
    for number, path in enumerate(files):
        shutil.copyfile(path, srv / f"ours/{number:02}.dll")
    shutil.copy(quick_kit, srv / "vendor.kit")
    shutil.copy(keys / "vendor.pub", srv)
    host.run("chmod -R a+rX /srv; dpkg -i insitu.deb; systemd-analyze verify insitu.service")
    host.run("test -f /usr/share/doc/insitu/docs/operate.md")
    documents = host.root / "usr/share/doc/insitu"
    notices = (documents / "copyright").read_text()
    (libraries,) = host.root.glob("usr/lib/insitu/lib/python*/site-packages")
    assert re.search(r"^Python 3\S+: PSF-2.0$", notices, re.MULTILINE)
    listed = re.findall(r"^\S+ [\d.]+\S*: .+\n    (.+)$", notices, re.MULTILINE)
    assert len(listed) == len([*libraries.glob("*.dist-info")])  # with Python, without insitu
    assert all((libraries / name).is_file() for name in listed)
    zones = "import zoneinfo; print(*zoneinfo.TZPATH)"
    assert host.run(f"/usr/lib/insitu/bin/python -c '{zones}'") == "/usr/share/zoneinfo\n"
    version = host.run("dpkg-query --show --showformat '${Version}' insitu")
    assert host.run("zcat /usr/share/doc/insitu/changelog.gz").startswith(f"insitu ({version}) ")
    assert host.run("zcat /usr/share/doc/insitu/NEWS.gz") == (ROOT / "CHANGELOG.md").read_text()
    host.run("test -L /etc/systemd/system/multi-user.target.wants/insitu.service")
    host.run(
        "useradd maria; useradd -G insitu-scanner proxy-user; useradd stranger\n"
        "echo 'maria ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/maria"
    )

    host.admin("init --kit vendor.kit --trust vendor.pub")
    host.run("head -c 32 /dev/zero >/var/lib/insitu/keys/secret-0")  # the same model every time
    host.admin("label benign ours/[012]*")
    daemon = start_service(host)
    (srv / "clamd.conf").write_text("LocalSocket /run/insitu/clamd.sock\n")
    scan = "clamdscan --config-file clamd.conf --fdpass ours/00.dll"
    assert "OK" in host.run(f"runuser -u proxy-user -- {scan}")
    host.run(f"runuser -u stranger -- {scan}", expect=2)
    host.run("runuser -u stranger -- ls /var/lib/insitu", expect=2)

    # From a folder that the service user may not enter, such as the admin's home.
    host.run("mkdir -m 700 private; cd private; runuser -u insitu -- insitu retrain")
    host.run("cd private; runuser -u insitu -- insitu explain /srv/ours/02.dll")
    host.admin("approve 1")
    host.admin("label malicious ours/00.dll")
    assert "FOUND" in host.run(f"runuser -u proxy-user -- {scan}", expect=1)
    eventually(lambda: '"model":1' in host.run("tr -d ' ' </var/log/insitu/verdicts.jsonl"))
    # Each of these loads other libraries, or writes other files.
    host.admin("retrain --rekey --json || test $? = 1")
    host.admin("report -o site.report")
    host.admin("backup site.backup")
    checks = json.loads(host.admin("doctor --json"))["checks"]
    assert {check["name"] for check in checks if check["status"] != "ok"} <= {"syslog", "disk"}
    assert host.run("find /var/lib/insitu /var/cache/insitu /var/log/insitu ! -user insitu") == ""
    assert json.loads(host.admin("log --action approve --json"))["actor"] == "maria"
    host.run("kill $(cat /run/insitu/pid)")
    assert "Traceback" not in daemon.communicate()[1]
    assert daemon.returncode == 0

    host.admin("restore site.backup --replace")
    assert host.run("find /var/lib/insitu ! -user insitu") == ""
    listing = "find /var/lib/insitu -type f -exec sha256sum {} + | sort"
    site = host.run(listing)
    host.run("dpkg -i insitu.deb")  # over itself, which takes the steps of an upgrade
    assert host.run(listing) == site
    assert json.loads(host.run("runuser -u insitu -- insitu status --json"))["model"] == 1
    site = host.run(listing)
    for removal in ("--remove", "--purge"):
        host.run(f"dpkg {removal} insitu; test ! -e /usr/lib/insitu; id insitu")
        assert host.run(listing) == site
    assert not Path("/var/lib/insitu").exists()
