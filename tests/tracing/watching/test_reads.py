"""A watch notices a change to what its run read, and no other."""

import pytest

from pdlib.errors import TraceError
from pdlib.tracing.watching import watched
from tests.tracing.watching.support import function_of, is_valid, model

READS = [
    ("m.weak().scale", "m.config.scale = 2.0"),
    ("m.weak_child().size", "m.child.size = 2"),
    ("m.weak_values['c'].scale", "m.config.scale = 2.0"),
    ("[child.size for child in m.weak_set]", "m.child.size = 2"),
    ("m.event.is_set()", "m.event.set()"),
    ("m.record['a']", "m.record['a'] = 2"),
    ("m.polynomial(1)", "m.polynomial[0] = 5"),
    ("m.config.scale", "m.config.scale = 2.0"),
    ("m.config.scale", "m.config.scale = 1"),
    ("m.config.scale", "del m.config.scale; m.config.__dict__['scale'] = True"),
    ("m.config.inner.scale", "m.config.inner.scale = -0.0"),
    ("c = m.config |> c.inner.scale", "m.config.inner = Slotted()"),
    ("m.slotted.scale", "m.slotted.scale = 2.0"),
    ("m.config.doubled", "m.config.scale = 2.0"),
    ("m.config.cached", "m.config.cached.append(1)"),
    ("m.config.times(2)", "m.config.scale = 2.0"),
    ("m.config.times(2)", "m.config.times = abs"),
    ("m.config.shared", "m.config.shared = 4"),
    ("helper(m.config)", "m.config.scale = 2.0"),
    ("helper(m.config, -m.items[0], offset=1 if m.names else 2)", "m.config.scale = 2.0"),
    ("helper(m.config)", "helper = abs"),
    ("same_object(m.config).scale", "m.config.scale = 2.0"),
    ("first_scale(m.slotted)", "m.slotted.scale = 2.0"),
    ("m.bound()", "m.bound.args[0].scale = 2.0"),
    ("(lambda: m.config.scale)()", "m.config.scale = 2.0"),
    ("getattr(m.config, 'SCALE'.lower())", "m.config.scale = 2.0"),
    ("getattr(m, 'ITEMS'.lower())[0]", "m.items[0] = 5"),
    ("getattr(m.config, 'absent', 0)", "m.config.absent = 1"),
    ("hasattr(m.config.inner, 'absent')", "m.config.inner.absent = 1"),
    ("vars(m.config)['scale']", "m.config.scale = 2.0"),
    ("vars(m)['items'][0]", "m.items[0] = 5"),
    ("operator.attrgetter('config.scale')(m.child)", "m.child.config.scale = 2.0"),
    ("dataclasses.astuple(m.slotted)", "m.slotted.scale = 2.0"),
    ("[m.child][0].config.scale", "m.child.config.scale = 2.0"),
    ("[c.scale for c in m.configs]", "m.configs[1].scale = 2.0"),
    ("sum(c.scale for c in m.configs)", "m.configs.pop()"),
    ("for i in range(1): m.configs[i + 1].scale", "m.configs[1].scale = 2.0"),
    ("getattr(m, ''.join([c for c in 'items']))[0]", "m.items[0] = 5"),
    ("getattr([m.child][0], 'CONFIG'.lower()).scale", "m.child.config.scale = 2.0"),
    ("list(map(operator.attrgetter('config'), [m.child]))[0].scale", "m.child.config.scale = 2.0"),
    ("c = m.config |> locals()['c'].scale", "m.config.scale = 2.0"),
    ("getattr(m.local, 'scale', 1)", "m.local.scale = 2"),
    ("weakref.proxy(m.config).scale", "m.config.scale = 2.0"),
    ("(m.config or m.slotted).scale", "m.config.scale = 2.0"),
    ("match m.config: |>     case Config(scale=s): pass", "m.config.scale = 2.0"),
    ("def each(): yield m.config |> next(each()).scale", "m.config.scale = 2.0"),
    ("helper(**{'config': m.config})", "m.config.scale = 2.0"),
    ("a, b = m.items", "m.items[1] = 2.0"),
    ("max(*m.items)", "m.items[1] = 3"),
    ("m.items[-1]", "m.items.append(3)"),
    ("m.items[:1]", "m.items[0] = True"),
    ("len(m.items)", "m.items.append(3)"),
    ("if m.items: pass", "m.items.clear()"),
    ("m.nested['a'][0]", "m.nested['a'][0] = 2"),
    ("m.nested.get('c', 1)", "m.nested['c'] = 1"),
    ("list(m.nested.items())", "m.nested['a'].append(1)"),
    ("'b' in m.names", "m.names.add('b')"),
    ("try: m.nested['c'] |> except KeyError: pass", "m.nested['c'] = 1"),
    ("m.array * 2", "m.array[1] = 5"),
    ("m.array.T.sum()", "m.array[1] = 5"),
    ("m.rate", "type(m).rate = 2"),
    ("type(m).rates[0]", "m.rates[0] = 2"),
    ("m.child.size", "m.child.size = 2"),
    ("m.child.size", "del m.child.size"),
    ("SCALE", "SCALE = 3.0"),
    ("eval('SCALE')", "SCALE = 3.0"),
    ("globals()['SCALE']", "SCALE = 3.0"),
    ("ACTIVATION(1.0)", "ACTIVATION = np.exp"),
    ("settings.SCALE", "settings.SCALE = 2"),
    ("from watched_settings import SCALE", "settings.SCALE = 2"),
    ("os.environ.get('WATCHED')", "os.environ['WATCHED'] = '2'"),
    ("os.environ['WATCHED']", "os.environ['WATCHED'] = '2'"),
    ("os.getenv('WATCHED')", "del os.environ['WATCHED']"),
    (" |> ".join(f"x{i} = {i}.5" for i in range(300)) + " |> x299 = m.config |> x299.scale", "m.config.scale = 2.0"),
]


@pytest.mark.parametrize(("source", "change"), READS, ids=lambda text: text[:40])
def test_a_change_to_what_was_read_is_noticed(source, change, tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHED", "1")
    m = model()
    forward, scope = function_of(source, tmp_path, m=m)
    _, watch = watched(lambda: forward(m))
    assert is_valid(watch)
    exec(change, scope)
    assert not is_valid(watch)


@pytest.mark.parametrize(
    "source",
    [
        "m.config.scale + m.config.doubled + m.config.times(2) + helper(m.config)",
        "c = same_object(m.config) |> if c and c is not None and isinstance(c, Config): c.scale",
        "m.items[0] + m.nested['b'] + m.nested.get('b') + ('b' in m.nested) + m.array.shape[0]",
        "for i in range(1): getattr(m, f'chil{\"d\"}').size + m.items[i + 1]",
        "if m.rate > 1: sum(m.history)",
        "print(m.config, m.history) |> LOG.warning('%s', m.history)",
    ],
)
def test_a_change_to_what_was_not_read_is_ignored(source, tmp_path):
    m = model()
    forward, scope = function_of(source, tmp_path)
    _, watch = watched(lambda: forward(m))
    m.history.append(1)
    m.items.append(1)
    m.config.step, m.config.scale, m.nested["c"], m.array[0], scope["SCALE"] = 1, float("1"), 1, 7, 0
    assert is_valid(watch)


def test_closures_and_defaults():
    scale = 1

    def read(items=[1]):  # noqa: B006
        return scale * items[0]

    def write():
        def inner():
            nonlocal scale
            scale += 1

        inner()

    _, watch = watched(read)
    scale = 2
    assert not watch.check()
    _, watch = watched(read)
    read.__defaults__[0][0] = 2
    assert not watch.check()
    _, watch = watched(read)
    read.__defaults__ = ([3],)
    assert not watch.check()
    with pytest.raises(TraceError, match=r"scale \+= 1"):
        watched(write)
    assert scale == 2
