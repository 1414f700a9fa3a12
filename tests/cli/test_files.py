import pytest

TEXT = '# A network\n\nic1oc2n"first # layer"  # folded\n#ic9oc9\n\tic3oc4_n"second" ic5oc6'


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_names_comments_and_blank_lines(cli, tmp_path, encoding, newline):
    (tmp_path / "shapes").write_text(TEXT, encoding, newline=newline)
    records = cli("explain --json ip", tmp_path / "shapes", "ic7oc8").records
    assert [record["name"] for record in records] == ["first # layer", "second", "", ""]
    assert [record["arguments"]["weights"]["shape"] for record in records] == [[2, 1], [4, 3], [6, 5], [8, 7]]


def outline(outcome):
    return [(record["problem"], record["arguments"]["src"]["dtype"]) for record in outcome.records]


def test_an_included_problem_comes_once_for_each_set_of_options(cli, tmp_path):
    (tmp_path / "shapes").write_text("ic1oc2\n--batch=all\n")
    (tmp_path / "all").write_text("--mode=P --dt=f32, \\\n  u8:s8:u8\n--batch=shapes --batch=shapes\n--reset\nic3oc4\n")
    outcome = cli("explain --json ip", tmp_path / "all")
    assert outline(outcome) == [("ic1oc2", "f32"), ("ic1oc2", "u8"), ("ic3oc4", "f32")]
    assert outcome.err.endswith("no effect: --mode\n")


def test_options_outlast_their_file_and_those_after_the_last_problem_win(cli, tmp_path):
    (tmp_path / "types").write_text("--dt=u8:s8:u8 --mb=7")
    (record,) = cli("explain --json ip", f"--batch={tmp_path / 'types'}", "ic1oc2", "--mb=3").records
    assert (record["arguments"]["src"]["dtype"], record["arguments"]["src"]["shape"]) == ("u8", [3, 1])


def test_pdlibs_own_options_outlast_a_reset(cli, tmp_path):
    (tmp_path / "shapes").write_text("--reset --mb=9 --dir=BWD_D --dt=bf16 ic1oc2")
    (record,) = cli("explain --json --mb 3 --pass forward_training --dtype f32 ip", tmp_path / "shapes").records
    source = record["arguments"]["src"]
    assert (record["prop_kind"], source["dtype"], source["shape"]) == ("forward_training", "f32", [3, 1])


def test_a_file_may_name_its_drivers(cli, tmp_path):
    (tmp_path / "mixed").write_text("--ip --mb=3 ic1oc2\n--softmax 4x5\n")
    records = cli("explain --json", f"--batch={tmp_path / 'mixed'}").records
    assert [(record["kind"], record["arguments"]["src"]["shape"]) for record in records] == [
        ("inner_product", [3, 1]),
        ("softmax", [4, 5]),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2147483648x2:2x3", "2147483647"),
        ("2000000000x2000000000:2000000000x3", "2**40 bytes"),
        ("500000x500000:500000x1", "this machine's"),
        ("--grouped=0:4:8+8+8+8 32x64:4x64x32 --reset", "grouped"),
        ("32x64:4x64x32", "grouped"),
        ("--from-the-future=1 2x3:3x4 --from-the-future=", "--from-the-future"),
    ],
)
def test_a_problem_that_cannot_be_honoured_is_refused_alone(cli, tmp_path, line, message):
    (tmp_path / "shapes").write_text(f"1x2:2x3\n{line}\n4x5:5x6\n")
    outcome = cli("bench --json --seconds 0 matmul", tmp_path / "shapes")
    assert (outcome.status, ["error" in record for record in outcome.records]) == (1, [False, True, False])
    assert "shapes:2: " in outcome.err
    assert message in outcome.err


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
