"""The default thread count follows the CPU quota of control groups."""

import pytest

from pdlib.cffi_build.library import library
from pdlib.cpu.runtime.quota import cpu_quota
from tests.runtime.support import run_with_defaults


def quota(folder, version, group, limits, root="/"):
    """The quota of a process in `group`, where the tree from `root` is mounted and has `limits` in cores."""
    tree = folder / "the tree"
    for name, cores in limits.items():
        (tree / name).mkdir(parents=True, exist_ok=True)
        if version == 2:
            (tree / name / "cpu.max").write_text(f"{int(cores * 50_000) if cores else 'max'} 50000\n")
        else:
            (tree / name / "cpu.cfs_quota_us").write_text(f"{int(cores * 50_000) if cores else -1}\n")
            (tree / name / "cpu.cfs_period_us").write_text("50000\n")
    kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,cpuacct"
    mounts = [
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw",
        f"21 20 0:30 / {folder}/sets rw - cgroup cgroup rw,cpuset",
        f"22 20 0:31 {root} {folder}/the\\040tree rw,nosuid shared:9 - {kind}",
    ]
    (folder / "mountinfo").write_text("\n".join(mounts) + "\n")
    (folder / "cgroup").write_text(f"0::{group}\n" if version == 2 else f"3:cpuset:/x\n2:cpu,cpuacct:{group}\n0::/\n")
    return cpu_quota(folder)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("group", "root", "limits", "expected"),
    [
        ("/", "/", {".": None}, None),
        ("/", "/", {".": 4}, 4),
        ("/", "/", {".": 2.5}, 3),
        ("/", "/", {".": 0.1}, 1),
        ("/pod/app", "/", {"pod": 2, "pod/app": 8, "other": 1}, 2),
        ("/pod/app", "/", {".": 6, "pod": None, "pod/app": 3, "pod/app/below": 1}, 3),
        ("/docker/a:b", "/docker/a:b", {".": 5}, 5),
        ("/docker/abc/job", "/docker/abc", {".": 5, "job": 2}, 2),
        ("/", "/docker/abc", {".": 5}, 5),
    ],
)
def test_the_tightest_limit_counts(tmp_path, version, group, root, limits, expected):
    assert quota(tmp_path, version, group, limits, root) == expected


def test_missing_or_odd_files_mean_no_quota(tmp_path):
    assert cpu_quota(tmp_path) is None
    (tmp_path / "cgroup").write_text("nonsense\n")
    assert cpu_quota(tmp_path) is None


@pytest.mark.skipif(not library().has_openmp, reason="this oneDNN has no OpenMP")
@pytest.mark.parametrize(("environment", "expected"), [({}, "1 5"), ({"OMP_NUM_THREADS": "3"}, "3 5")])
def test_the_quota_is_only_a_default(environment, expected):
    code = """
        import pdlib
        from pdlib.cpu.runtime import state
        state.cpu_quota = lambda: 1
        default = pdlib.get_num_threads()
        pdlib.set_num_threads(5)
        print(default, pdlib.get_num_threads())
    """
    assert run_with_defaults(code, **environment).strip() == expected
