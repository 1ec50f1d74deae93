"""Random Calyx programs, each with a plain Python function that says what it must compute."""

import operator
import random
from dataclasses import dataclass

REGISTERS = ("a", "b", "c", "d")
MEMORIES = {"fast": "comb_mem_d1", "slow": "seq_mem_d1"}
WORDS = 4
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "xor": operator.xor}
COMPARISONS = {"lt": operator.lt, "ge": operator.ge, "eq": operator.eq, "neq": operator.ne}
HEAD = "".join(
    f'import "primitives/{name}.futil";\n'
    for name in ("core", "binary_operators", "memories/comb", "memories/seq")
)
# One component that groups call, and one that works a caller's register through its ports.
HELPERS = """component tally(x: 8) -> (y: 8) {
  cells { t = std_reg(8); add = std_add(8); }
  wires {
    group sum { add.left = t.out; add.right = x; t.in = add.out; t.write_en = 1'd1; sum[done] = t.done; }
    y = t.out;
  }
  control { seq { sum; sum; } }
}
component bump(now: 8, written: 1) -> (next: 8, write: 1) {
  cells { add = std_add(8); }
  wires { group up { add.left = now; add.right = 8'd1; next = add.out; write = 1'd1; up[done] = written; } }
  control { seq { up; up; } }
}
"""


@dataclass
class Generated:
    source: str
    effect: object

    def expected(self, image):
        """The final memories."""
        state = (
            {name: list(words) for name, words in image.items()} | dict.fromkeys(REGISTERS, 0) | {"unit": {}}
        )
        self.effect(state)
        return {name: tuple(state[name]) for name in image}


def random_image(seed):
    rng = random.Random(seed)
    return {
        name: tuple(rng.choice((rng.randrange(4), rng.randrange(256))) for _ in range(WORDS))
        for name in (*MEMORIES, "out")
    }


def random_program(seed):
    rng = random.Random(seed)
    unit = Writer(rng, inputs=("x",))
    body, unit_effect = unit.block("seq", [unit.statement(("a", "b", "c", "slow"), 2) for _ in range(2)])
    unit.wires.append("y = b.out;")
    cells = "ref a = std_reg(8); b = std_reg(8); c = std_reg(8); ref slow = seq_mem_d1(8, 4, 2);"
    main = Writer(rng, unit_effect=unit_effect)
    loads = [
        main.load(register, rng.choice(list(MEMORIES)), main.number(index))
        for index, register in enumerate("abc")
    ]
    work = [main.statement((*REGISTERS, *MEMORIES, "unit"), 3) for _ in range(3)]
    saves = [
        main.store("out", main.number(index), main.register(name)) for index, name in enumerate(REGISTERS)
    ]
    control, effect = main.block("seq", [*loads, *work, *saves])
    declared = [f"{name} = std_reg(8);" for name in REGISTERS] + ["unit = worker();"]
    declared += ["count = tally();", "twice = bump();"]
    declared += [
        f"@external {name} = {kind}(8, 4, 2);" for name, kind in (MEMORIES | {"out": "comb_mem_d1"}).items()
    ]
    source = unit.component("worker(x: 8) -> (y: 8)", [cells], body) + main.component(
        "main() -> ()", declared, control
    )
    return Generated(HEAD + HELPERS + source, effect)


class Writer:
    """A value is a port with its function of the state; a statement is text with its effect on the state."""

    def __init__(self, rng, inputs=(), unit_effect=None):
        self.rng, self.inputs, self.unit_effect = rng, inputs, unit_effect
        self.cells, self.wires, self.count = [], [], 0

    def component(self, signature, cells, control):
        cells, wires = "\n".join([*cells, *self.cells]), "\n".join(self.wires)
        parts = f"cells {{\n{cells}\n}}\nwires {{\n{wires}\n}}\ncontrol {{\n{control}\n}}"
        return f"component {signature} {{\n{parts}\n}}\n"

    def cell(self, prototype):
        self.count += 1
        self.cells.append(f"n{self.count} = {prototype};")
        return f"n{self.count}"

    def group(self, wires, done=None, kind=""):
        self.count += 1
        name = f"g{self.count}"
        wires = [*wires, f"{name}[done] = {done}.done"] if done else wires
        self.wires.append(f"{kind} group {name} {{ {' '.join(f'{wire};' for wire in wires)} }}")
        return name

    def number(self, value):
        return f"8'd{value}", lambda state: value

    def register(self, name):
        return f"{name}.out", lambda state: state.get(name, 0)

    def value(self, free):
        name = self.rng.choice([*(name for name in free if name in REGISTERS), *self.inputs, None])
        if name in self.inputs:
            return name, lambda state: state[name]
        return self.register(name) if name else self.number(self.rng.randrange(6))

    def operation(self, table, left, right, name=None):
        name = name or self.rng.choice(list(table))
        cell = self.cell(f"std_{name}(8)")
        wires = [f"{cell}.left = {left[0]}", f"{cell}.right = {right[0]}"]
        return wires, (f"{cell}.out", lambda state: table[name](left[1](state), right[1](state)) % 256)

    def set(self, target, wires, value, static=False):
        wires = [*wires, f"{target}.in = {value[0]}", f"{target}.write_en = 1'd1"]
        name = self.group(wires, kind="static<1>") if static else self.group(wires, target)
        return f"{name};", lambda state: state.update({target: value[1](state)})

    def compute(self, target, free, static=False):
        if self.rng.random() < 0.3:
            return self.set(target, [], self.value(free), static)
        return self.set(target, *self.operation(ARITHMETIC, self.value(free), self.value(free)), static)

    def address(self, memory, index):
        cell = self.cell("std_slice(8, 2)")
        enable = [f"{memory}.content_en = 1'd1"] if memory == "slow" else []
        return [f"{cell}.in = {index[0]}", f"{memory}.addr0 = {cell}.out", *enable]

    def load(self, target, memory, index):
        wires = self.address(memory, index)
        value = f"{memory}.read_data", lambda state: state[memory][index[1](state) % WORDS]
        if memory != "slow":
            return self.set(target, wires, value)
        if self.rng.random() < 0.5:
            read, (keep, effect) = self.group(wires, memory), self.set(target, [], value)
            return f"seq {{ {read}; {keep} }}", effect
        name = self.group([*wires, f"{target}.in = {value[0]}", f"{target}.write_en = slow.done"], target)
        return f"{name};", lambda state: state.update({target: value[1](state)})

    def store(self, memory, index, value):
        wires = [
            *self.address(memory, index),
            f"{memory}.write_data = {value[0]}",
            f"{memory}.write_en = 1'd1",
        ]
        return f"{self.group(wires, memory)};", lambda s: operator.setitem(
            s[memory], index[1](s) % WORDS, value[1](s)
        )

    def long_operation(self, target, free):
        left, right = self.value(free), self.value(free)
        divide = self.rng.random() < 0.25
        right = self.number(3) if divide else right
        cell, port = (
            (self.cell("std_div_pipe(8)"), "out_quotient")
            if divide
            else (self.cell("std_mult_pipe(8)"), "out")
        )
        function = operator.floordiv if divide else operator.mul
        result = f"{cell}.{port}", lambda state: function(left[1](state), right[1](state)) % 256
        if self.rng.random() < 0.5:
            keep, effect = self.set(target, [], result)
            return f"seq {{ invoke {cell}(left = {left[0]}, right = {right[0]})(); {keep} }}", effect
        wires = [f"{cell}.left = {left[0]}", f"{cell}.right = {right[0]}", f"{cell}.go = !{cell}.done ? 1'd1"]
        name = self.group([*wires, f"{target}.in = {result[0]}", f"{target}.write_en = {cell}.done"], target)
        return f"{name};", lambda state: state.update({target: result[1](state)})

    def call_by_group(self, target, free):
        wires, argument = self.operation(ARITHMETIC, self.value(free), self.value(free))
        wires += [f"count.x = {argument[0]}", "count.go = !count.done ? 1'd1"]
        name = self.group([*wires, f"{target}.in = count.y", f"{target}.write_en = count.done"], target)

        def effect(state):
            state[target] = state["count"] = (state.get("count", 0) + 2 * argument[1](state)) % 256

        return f"{name};", effect

    def call_by_ports(self, r, free):
        text = f"invoke twice(now = {r}.out, written = {r}.done)(next = {r}.in, write = {r}.write_en);"
        return text, lambda state: state.update({r: (state[r] + 2) % 256})

    def call(self, target, free):
        argument = self.value(free)
        argument = self.number(2) if argument[0] == f"{target}.out" else argument

        def effect(state):
            inner = state["unit"]
            inner.update(a=state[target], slow=state["slow"], x=argument[1](state))
            self.unit_effect(inner)
            state[target] = inner["a"]

        text = f"invoke unit[a = {target}, slow = slow](x = {argument[0]})();"
        if self.rng.random() < 0.5:
            return text, effect
        result = self.set(self.target(free), [], ("unit.y", lambda state: state["unit"].get("b", 0)))
        return self.block("seq", [(text, effect), result])

    def target(self, free):
        return self.rng.choice([name for name in free if name in REGISTERS])

    def block(self, kind, parts):
        return f"{kind} {{\n{' '.join(text for text, _ in parts)}\n}}", lambda s: [run(s) for _, run in parts]

    def sequence(self, free, depth):
        return self.block("seq", [self.statement(free, depth) for _ in range(self.rng.randint(1, 4))])

    def test(self, wires, value):
        if self.rng.random() < 0.7 or any("fast" in wire for wire in wires):
            return f"{value[0]} with {self.group(wires, kind='comb')}", value[1]
        self.wires += [f"{wire};" for wire in wires]
        return value

    def branch(self, free, depth):
        left, reading = self.value(free), []
        if "fast" in free and self.rng.random() < 0.2:
            index = self.value(free)
            reading, left = (
                self.address("fast", index),
                ("fast.read_data", lambda s: s["fast"][index[1](s) % WORDS]),
            )
            free = tuple(name for name in free if name != "fast")
        wires, value = self.operation(COMPARISONS, left, self.value(free))
        port, holds = self.test([*reading, *wires], value)
        then = self.sequence(free, depth)
        if self.rng.random() < 0.5:
            return f"if {port} {{ {then[0]} }}", lambda state: holds(state) and then[1](state)
        other = self.sequence(free, depth)
        return f"if {port} {{ {then[0]} }} else {{ {other[0]} }}", lambda s: (then if holds(s) else other)[1](
            s
        )

    def loop(self, free, depth):
        index = self.cell("std_reg(8)")
        wires, start = self.operation({"and": operator.and_}, self.value(free), self.number(3))
        first = (
            self.set(index, wires, start) if self.rng.random() < 0.4 else self.set(index, [], self.number(0))
        )
        step = self.set(index, *self.operation(ARITHMETIC, self.register(index), self.number(1), "add"))
        wires, value = self.operation(
            COMPARISONS, self.register(index), self.number(self.rng.randint(1, 4)), "lt"
        )
        use = self.set(self.target(free), *self.operation(ARITHMETIC, self.register(index), self.value(free)))
        parts = [self.sequence(free, depth), use, step]
        self.rng.shuffle(parts)
        text, body = self.block("seq", parts)

        def effect(state):
            while value[1](state):
                body(state)

        return self.block(
            "seq", [first, (f"while {value[0]} with {self.group(wires, kind='comb')} {{ {text} }}", effect)]
        )

    def repeat(self, free, depth):
        count, (text, body) = self.rng.randint(2, 4), self.sequence(free, depth)
        return f"repeat {count} {{ {text} }}", lambda state: [body(state) for _ in range(count)]

    def cases(self, free, depth):
        selector = self.register(self.target(free))
        arms = []
        for name, limit in (("eq", 0), ("eq", 1), ("ge", self.rng.choice((2, 100)))):
            port, holds = self.test(*self.operation(COMPARISONS, selector, self.number(limit), name))
            arms.append((port, holds, *self.sequence(free, min(depth, 1))))
        text = " ".join(f"if {port} {{ {body} }}" for port, _, body, _ in arms)
        return f"par {{ {text} }}", lambda s: [
            run(s) for run in [run for _, holds, _, run in arms if holds(s)]
        ]

    def fork(self, free, depth):
        registers = [name for name in free if name in REGISTERS]
        if len(registers) < 2:
            return self.sequence(free, depth)
        halves = (
            (*registers[::2], *({"fast"} & set(free))),
            (*registers[1::2], *sorted({"slow", "unit"} & set(free))),
        )
        return self.block("par", [self.sequence(half, depth) for half in halves])

    def static(self, free, depth):
        parts = [self.compute(self.target(free), free, static=True) for _ in range(self.rng.randint(1, 3))]
        text, body = self.block("static seq", parts)
        return f"static repeat 2 {{ {text} }}", lambda state: (body(state), body(state))

    def statement(self, free, depth):
        if depth and self.rng.random() < 0.5:
            kinds = (
                self.branch,
                self.branch,
                self.loop,
                self.loop,
                self.repeat,
                self.cases,
                self.fork,
                self.static,
            )
            return self.rng.choice(kinds)(free, depth - 1)
        target, memories = self.target(free), [name for name in free if name in MEMORIES]
        choice = self.rng.random()
        if choice < 0.2 and memories:
            return self.load(target, self.rng.choice(memories), self.value(free))
        if choice < 0.35 and memories:
            return self.store(self.rng.choice(memories), self.value(free), self.value(free))
        if choice < 0.5 and {"unit", "slow"} <= set(free):
            return self.rng.choice((self.call, self.call, self.call_by_group, self.call_by_ports))(
                target, free
            )
        return self.long_operation(target, free) if choice < 0.6 else self.compute(target, free)
