"""Random models of views, elementwise nodes and nested If, Loop and Scan, as ONNX text."""

from itertools import count

_UNARY = ("Neg", "Tanh", "Identity", "Softmax", "Transpose", "Flatten")


def random_model(rng):
    writer = _Writer(rng)
    lines, values = writer.nodes(["x", "w"], depth=0)
    outputs = [writer.name() for _ in range(rng.randint(1, 3))]
    lines += [f"{name} = Identity({rng.choice(values[-5:])})" for name in outputs]
    return (
        f"g (float[3, 3] x, bool yes, bool no, float[2, 3, 3] rows) => ({_typed(outputs)}) "
        "<float[3, 3] w = {1, -2, 3, 0, 1, 2, -1, 1, 2}, int64 trips = {3}, int64[1] first = {0}> "
        f"{{ {' '.join(lines)} }}"
    )


def _typed(names):
    return ", ".join(f"float[3, 3] {name}" for name in names)


class _Writer:
    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def name(self):
        return f"v{next(self.numbers)}"

    def pick(self, values):
        return self.rng.choice(values[-self.rng.choice((1, 3, 99)) :])

    def nodes(self, values, depth):
        lines, values = [], list(values)
        kinds = [self.unary, self.binary, self.broadcast] * 2
        kinds += [self.branch, self.loop, self.scan] * (depth < 3)
        for _ in range(self.rng.randint(0, 3) if depth else self.rng.randint(2, 8)):
            made = [self.name()]
            lines.append(self.rng.choice(kinds)(values, made, depth))
            values += made
        return lines, values

    def unary(self, values, made, _):
        return f"{made[0]} = {self.rng.choice(_UNARY)}({self.pick(values)})"

    def binary(self, values, made, _):
        op = self.rng.choice(("Add", "Sub", "Max"))
        return f"{made[0]} = {op}({self.pick(values)}, {self.pick(values)})"

    def broadcast(self, values, made, _):
        row = self.name()
        reduced = f"{row} = ReduceMax({self.pick(values)}, first)"
        return f"{reduced} {made[0]} = Sub({row}, {self.pick(values)})"

    def body(self, values, results, depth):
        lines, values = self.nodes(values, depth + 1)
        outputs = [self.name() for _ in range(results)]
        lines += [f"{name} = Identity({self.pick(values)})" for name in outputs]
        return _typed(outputs), " ".join(lines)

    def branch(self, values, made, depth):
        made.append(self.name())
        arms = (self.body(values, 2, depth) for _ in range(2))
        then, otherwise = (f"b () => ({outputs}) {{ {text} }}" for outputs, text in arms)
        test = self.rng.choice(("yes", "no"))
        return f"{', '.join(made)} = If({test}) <then_branch = {then}, else_branch = {otherwise}>"

    def loop(self, values, made, depth):
        trip, going, again, *carried = (self.name() for _ in range(5))
        outputs, text = self.body(values + carried, 3, depth)
        body = (
            f"b (int64 {trip}, bool {going}, {_typed(carried)}) => (bool {again}, {outputs}) "
            f"{{ {again} = Identity({going}) {text} }}"
        )
        call = f'Loop(trips, "", {self.pick(values)}, {self.pick(values)}) <body = {body}>'
        return self.with_stack(made, call)

    def scan(self, values, made, depth):
        formal = [self.name() for _ in range(3)]
        outputs, text = self.body(values + formal, 3, depth)
        body = f"b ({_typed(formal)}) => ({outputs}) {{ {text} }}"
        starts = f"{self.pick(values)}, {self.pick(values)}"
        return self.with_stack(made, f"Scan({starts}, rows) <num_scan_inputs = 1, body = {body}>")

    def with_stack(self, made, call):
        stack, other, summed = (self.name() for _ in range(3))
        text = f"{made[0]}, {other}, {stack} = {call}"
        made += [other, summed]
        return f"{text} {summed} = ReduceSum<keepdims = 0>({stack}, first)"
