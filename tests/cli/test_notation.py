import random

import pytest

import pdlib
from pdlib.cli.describe import describe
from pdlib.cli.notation import ENTRIES, parse
from pdlib.cli.options import Case
from pdlib.cli.source import Word

SHAPES = [
    ("ip", "mb3ic5oc7", (3, 5), (7, 5), (3, 7)),
    ("ip", "ic5ih2oc7", (2, 5, 2, 2), (7, 5, 2, 2), (2, 7)),
    ("conv", "mb1ic4ih9oc6kh3ph1", (1, 4, 9, 9), (6, 4, 3, 3), (1, 6, 9, 9)),
    ("conv", "ic4iw9oc6kw3", (2, 4, 9), (6, 4, 3), (2, 6, 7)),
    ("conv", "ic4id5oc6kd3sd2", (2, 4, 5, 5, 5), (6, 4, 3, 3, 3), (2, 6, 2, 2, 2)),
    ("conv", "ic4_ih9iw7_oc6_kh3kw1_sh2", (2, 4, 9, 7), (6, 4, 3, 1), (2, 6, 4, 7)),
    ("conv", "ic4ih9oc6kh3dh1", (2, 4, 9, 9), (6, 4, 3, 3), (2, 6, 5, 5)),
    ("conv", "ic4ih9oc6kh3sh2_sw1pw0dw0", (2, 4, 9, 9), (6, 4, 3, 3), (2, 6, 4, 4)),
    ("conv", "g2ic4iw9oc6kw3", (2, 4, 9), (2, 3, 2, 3), (2, 6, 7)),
    ("conv", "mb0ic4iw9oc6kw3", (0, 4, 9), (6, 4, 3), (0, 6, 7)),
    ("deconv", "ic4iw5oc6kw3sw2pw1", (2, 4, 5), (6, 4, 3), (2, 6, 9)),
    ("deconv", "ic4iw5oc6ow10kw1sw2pw0", (2, 4, 5), (6, 4, 1), (2, 6, 10)),
    ("pool", "ic3ih6oh3kh3sh2", (2, 3, 6, 6), None, (2, 3, 3, 3)),
    ("pool", "ic3ih7kh3dh1dw1", (2, 3, 7, 7), None, (2, 3, 3, 3)),
    ("lrn", "mb3ic8", (3, 8), None, (3, 8)),
    ("bnorm", "ic8id2ih3iw4", (2, 8, 2, 3, 4), None, (2, 8, 2, 3, 4)),
    ("matmul", "3x4:4x5", (3, 4), (4, 5), (3, 5)),
    ("matmul", "2x3x4:1x4x5:2x3x5", (2, 3, 4), (1, 4, 5), (2, 3, 5)),
]


def pd_of(driver, text, **options):
    return describe(Case(driver, Word(text), options)).pd


@pytest.mark.parametrize(("driver", "text", "src", "weights", "dst"), SHAPES)
def test_omitted_sizes_are_deduced(driver, text, src, weights, dst):
    shapes = {name: md.shape for name, md in pd_of(driver, text).request.mds.items()}
    assert (shapes["src"], shapes.get("weights"), shapes["dst"]) == (src, weights, dst)


@pytest.mark.parametrize(
    ("driver", "text", "before", "after"),
    [
        ("conv", "ic1iw8oc1ow8kw3", 1, 1),
        ("conv", "ic1iw8oc1ow8kw4", 1, 2),
        ("conv", "ic1iw8oc1ow8kw3pw2", 2, 0),
        ("conv", "ic1iw8oc1ow8kw3dw1", 2, 2),
        ("conv", "ic1iw8oc1ow4kw1sw2", 0, 0),
        ("deconv", "ic1iw4oc1ow8kw3sw2", 0, 1),
        ("deconv", "ic1iw4oc1ow8kw3sw2pw1", 1, 0),
    ],
)
def test_padding_follows_from_the_output(driver, text, before, after):
    window = pd_of(driver, text).window
    assert (window.before, window.after) == ((before,), (after,))


def test_reals_and_their_defaults():
    given, default = (pd_of("lrn", text).request.op for text in ("ic8ls3alpha1e-3beta.5k2", "ic8"))
    assert (given.local_size, given.alpha, given.beta, given.k) == (3, 1e-3, 0.5, 2)
    assert (default.local_size, default.alpha, default.beta, default.k) == (5, 1 / 8192, 0.75, 1)
    assert [pd_of("bnorm", text).request.op.epsilon for text in ("ic8eps1e-5", "ic8")] == [1e-5, 1 / 16]


@pytest.mark.parametrize(
    ("text", "options", "weights_layer", "dst_layer"),
    [
        ("sic4", {}, (1, 1, 4, 4, 4), (1, 2, 4)),
        ("l2t3mb5sic4", {"alg": "lbr_gru"}, (2, 1, 4, 3, 4), (3, 5, 4)),
        ("t3_sic4_slc6", {"direction": "bidirectional_concat"}, (1, 2, 6, 4, 4), (3, 2, 8)),
        ("t3sic4dhc6dic4", {}, (1, 1, 4, 4, 6), (3, 2, 4)),
        ("t1sic4dhc6", {}, (1, 1, 4, 4, 6), (1, 2, 6)),
        ("t3sic4", {"alg": "augru"}, (1, 1, 4, 3, 4), (3, 2, 4)),
    ],
)
def test_rnn_sizes(text, options, weights_layer, dst_layer):
    pd = pd_of("rnn", text, **options)
    assert (pd.md("weights_layer").shape, pd.md("dst_layer").shape) == (weights_layer, dst_layer)


@pytest.mark.parametrize(
    ("driver", "text", "name"),
    [
        ("ip", "ic1oc1_", ""),
        ("ip", 'ic1oc1n"net:fc/1*3"', "net:fc/1*3"),
        ("ip", "ic1oc1_nmb7", "mb7"),
        ("matmul", '1x2:2x3_n"a:b"', "a:b"),
        ("matmul", '1x2:2x3"a"', "a"),
    ],
)
def test_names(driver, text, name):
    assert parse(driver, Word(text)).name == name


@pytest.mark.parametrize(
    ("driver", "text", "message"),
    [
        ("conv", "mb1ic64xh56oc64", "mb1ic64[xh]56oc64: expected one of g mb ic"),
        ("conv", "mb1icoc64", "mb1[icoc]64"),
        ("conv", "mb1ic", "mb1ic[]: expected an integer"),
        ("conv", "ic1ph-1", "ph: expected an integer from 0"),
        ("conv", "ic1sh0", "sh: expected an integer from 1"),
        ("conv", "ic1.5", "ic1[.]5"),
        ("conv", "ic2147483648", "ic: expected an integer from 1 to 2147483647"),
        ("conv", "ic1\noc1", "ic1[ ]oc1"),
        ("conv", "missing/file", "[missing]/file: expected a file or"),
        ("conv", "", "expected a problem"),
        ("conv", "ic1oc1ih4", "expected the entry kh"),
        ("conv", "ic1oc1id4kd1ih4kh1", "expected depth alone"),
        ("conv", "ic1oc1iw9ow2kw1", "ow2: expected a size that needs no negative padding"),
        ("conv", "g2ic3oc4iw4kw1", "divisor of the 3 input channels"),
        ("pool", "ic1oc1", "ic1[oc]1"),
        ("lrn", "ic1alpha_", "ic1alpha[_]: expected a number"),
        ("rnn", "t2sic4dhc6", "sic: expected the output size 6"),
        ("matmul", "3x4,4x5", "3x4[,]4x5"),
        ("matmul", "3x4", "expected src:weights"),
        ("matmul", "3x4:5x6", "expected 4 rows"),
    ],
)
def test_a_mistake_gets_one_line(cli, driver, text, message):
    status, out, err = cli(f"explain {driver}", text)
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_mutated_problems_are_read_or_refused():
    draw = random.Random(0)
    seeds = [*(row[:2] for row in SHAPES), ("rnn", "l2t3mb2sic4slc4"), ("lrn", "ic8ih3ls3alpha.1beta1k2")]
    outcomes = []
    for _ in range(1500):
        driver, text = draw.choice(seeds)
        for _ in range(draw.randint(1, 2)):
            entry = draw.choice(ENTRIES.get(driver, "x:")) + str(draw.randrange(6))
            noise = draw.choice([*'0123_-.:xne"# \0\N{SUPERSCRIPT TWO}', "", "9" * 11, "9" * 5000, "1e999"])
            at = draw.randint(0, len(text))
            text = draw.choice([text + entry, text[:at] + noise + text[at + draw.randrange(2) :]])
        try:
            outcomes.append(pd_of(driver, text).is_fwd)
        except pdlib.Error as error:
            assert "\n" not in str(error) or isinstance(error, pdlib.UnimplementedError)
            outcomes.append(False)
    assert 200 < sum(outcomes) < 1300
