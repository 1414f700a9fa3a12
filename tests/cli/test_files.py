import pytest

TEXT = '# A network\n\nic1oc2n"first # layer"  # folded\n#ic9oc9\n\tic3oc4_n"second" ic5oc6'


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_names_comments_and_blank_lines(cli, tmp_path, encoding, newline):
    (tmp_path / "shapes").write_text(TEXT, encoding, newline=newline)
    records = cli("explain --json ip", tmp_path / "shapes", "ic7oc8").records
    assert [record["name"] for record in records] == ["first # layer", "second", "", ""]
    assert [record["arguments"]["weights"]["shape"] for record in records] == [[2, 1], [4, 3], [6, 5], [8, 7]]


def test_included_files_are_read_once_and_other_options_are_named(cli, tmp_path):
    (tmp_path / "shapes").write_text("ic1oc2\n--batch=all\n")
    (tmp_path / "all").write_text("--reset --dt=f32, \\\n  bf16\n--batch=shapes\nic3oc4\n--batch=shapes\n")
    outcome = cli("explain --json ip", tmp_path / "all")
    assert [record["problem"] for record in outcome.records] == ["ic1oc2", "ic3oc4"]
    assert outcome.err.endswith("--dt --reset\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# one\nic1oc2\n\nic1ox2\n", "shapes:4: ic1[ox]2"),
        (b"\n--batch=absent\n", "shapes:2: --batch=absent"),
        (b"# nothing\n", "expected at least one problem"),
        ("ic1oc2".encode("utf-16"), "expected a UTF-8 text file"),
    ],
)
def test_a_bad_file_stops_the_command_before_any_work(cli, tmp_path, content, message):
    (tmp_path / "shapes").write_bytes(content)
    status, out, err = cli("bench ip", tmp_path / "shapes")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
