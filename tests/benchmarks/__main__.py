"""The benchmark: `python -m tests.benchmarks`. Each figure is from a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PEERS = ("onnxscript", "tf2onnx", "networkx")
PAIRS = """
op Pair(x) -> p, q
rule Pair {
    SCOPE
    input x
    output p, q
    match {
        e = Exp(x)
        p = Relu(e)
        q = Tanh(e)
    }
    replace { p, q = Pair(x) }
}"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(*words, repeats=3):
    """CPU time and peak memory of the fastest of a few runs."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(
                [sys.executable, *map(str, words)], stdout=output, stderr=errors
            )
            _, status, usage = os.wait4(process.pid, 0)
            output.seek(0), errors.seek(0)
            if status:
                sys.exit(f"{words} failed:\n{errors.read()}")
            costs.append(
                Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())
            )
    return min(costs)


def apply(folder, *words, fusions, repeats=3):
    cost = measure("-m", "fusedsl", "apply", *words, "-o", folder / "out", repeats=repeats)
    rows = cost.output.split("\n\n")[0].splitlines()[1:]
    assert sum(int(row.split()[0].replace(",", "")) for row in rows) == fusions, cost.output
    return cost


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def heading(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def chains(folder, sizes):
    heading("Nodes", "Tool", "Process, s", "Process, MiB", "Fusing, s", "Fusing, added MiB")
    for size in sizes:
        blocks, repeats = size // 34, 3 if size < 100_000 else 2 if size == 100_000 else 1
        jobs = [
            ("fusedsl", "pb"),
            ("fusedsl", "onnx"),
            *((p, "onnx") for p in PEERS if size <= 100_000),
        ]
        for tool, suffix in jobs:
            model, runs = (
                folder / f"chain{size}.{suffix}",
                repeats if tool in ("fusedsl", "onnxscript") else 1,
            )
            whole = measure(
                HERE / "tools.py",
                tool,
                model,
                folder / "out.onnx",
                repeats=1 if tool == "fusedsl" else runs,
            )
            inner = json.loads(whole.output.splitlines()[-1])
            assert inner["fused"] == [blocks, blocks], (tool, inner)
            if tool == "fusedsl":
                whole = apply(folder, model, fusions=2 * blocks, repeats=runs)
            name = f"{tool}, .{suffix}" if tool == "fusedsl" else tool
            row(
                f"{size:,}",
                name,
                whole.seconds,
                round(whole.megabytes),
                inner["seconds"],
                round(inner["megabytes"]),
            )


def idle_rules(folder):
    """Their ops are all in the chain, but never wired like this."""
    unary = ["Tanh", "Rsqrt", "StopGradient"]
    text = "op Idle(x) -> y\n"
    for index in range(200):
        a, b, c = (unary[index // 3**power % 3] for power in range(3))
        match = f"{a}({b}({c}(x) {'+*-'[index // 27 % 3]} {index}.5))"
        text += f"rule Idle{index} {{\ninput x\noutput y\nmatch {{ y = {match} }}\nreplace {{ y = Idle(x) }}\n}}\n"
    (folder / "idle.fuse").write_text(text)
    return folder / "idle.fuse"


def others(folder):
    heading("Workload", "Process, s", "Process, MiB")
    library, example = ROOT / "patterns", ROOT / "docs" / "examples" / "detector.pb"
    chain, rpn = folder / "chain100000.pb", ("--enable", "ScopeRpnProposalsPass")
    (folder / "pair.fuse").write_text(PAIRS.replace("SCOPE", ""))
    (folder / "scoped.fuse").write_text(PAIRS.replace("SCOPE", 'scope "unit"\ncount Exp == 1'))
    imports = measure("-c", "import lark, networkx, google.protobuf.descriptor_pb2", repeats=9)
    row("Importing lark, networkx and protobuf", imports.seconds, round(imports.megabytes))
    size = (folder / "weights.pb").stat().st_size >> 20
    jobs = [
        ("The example, `--enable ScopeRpnProposalsPass`", [example, *rpn], 1, 9),
        ("The example, whole library", [library, example], 2, 9),
        ("575 detectors (100,000 nodes), that rule", [folder / "detectors.pb", *rpn], 575, 2),
        ("61 BERTs (100,000 nodes), whole library", [library, folder / "berts.pb"], 61 * 37, 2),
        ("50 Faster R-CNNs (100,000 nodes), whole library", [library, folder / "rcnns.pb"], 200, 2),
        ("The chain of 100,000, whole library", [library, chain], 5882, 2),
        (
            "The same with 200 more rules that match nothing",
            [library, idle_rules(folder), chain],
            5882,
            2,
        ),
        (f"The chain with {size} MiB of weights", [folder / "weights.pb"], 60, 1),
    ]
    for n in (500, 5000):
        jobs += [
            (f"One tensor with {10 * n:,} readers", [folder / f"readers{n}.pb"], 5 * n, 2),
            (
                f"{n:,} fusions with two outputs",
                [folder / "pair.fuse", folder / f"pairs{n}.pb"],
                n,
                2,
            ),
            (
                f"{n:,} instances of a scope",
                [folder / "scoped.fuse", folder / f"pairs{n}.pb"],
                n,
                2,
            ),
        ]
    for n in (800, 8000):
        jobs += [
            (f"{n:,} refused readers of one gate", [folder / f"one_gate{n}.pb"], 0, 2),
            (f"Twin towers of {n:,} levels", [folder / f"twin_towers{n}.pb"], n, 2),
            (f"Identity chains of {n:,}", [folder / f"identity_chains{n}.pb"], n, 2),
        ]
    for title, words, fusions, repeats in jobs:
        cost = apply(folder, *words, fusions=fusions, repeats=repeats)
        row(title, cost.seconds, round(cost.megabytes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=1_000_000, choices=[100_000, 1_000_000])
    sizes = [
        size for size in (1000, 10_000, 100_000, 1_000_000) if size <= parser.parse_args().largest
    ]
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, since a child starts with its parent's peak memory.
        subprocess.run([sys.executable, HERE / "workloads.py", name, *map(str, sizes)], check=True)
        chains(Path(name), sizes)
        others(Path(name))


if __name__ == "__main__":
    main()
