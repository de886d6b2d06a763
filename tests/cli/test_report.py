import os
import re
import shutil
import subprocess

import pytest

from tests.support import graphs
from tests.support.data import MODELS, PATTERNS

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
NAME = "<b>x</b><script>document.title='taken'</script>"


@pytest.fixture
def page(cli, tmp_path):
    graph = graphs.build(
        "x = Placeholder(dtype='float32', shape=[2])\ny = Mul(x, Sigmoid(Mul(x, 1.5)))\n"
        "gate = Sigmoid(y)\nz = Mul(y, gate)\nprobe = Neg(gate)"
    )
    graph.node[-1].name = NAME
    (tmp_path / "<i>m.pb").write_bytes(graph.SerializeToString())
    assert cli("apply", tmp_path / "<i>m.pb", "--report", tmp_path / "r.html")[0] == 0
    return tmp_path / "r.html"


def test_the_page_stands_alone(page):
    text = page.read_text()
    assert not re.search(r"<script|src=|href=|url\(|<i>|<b>x", text)
    assert "<td>scale<td>1.5" in text


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
def test_in_a_browser_names_stay_text_and_the_fault_is_marked(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>fusedsl: &lt;i&gt;m.pb</title>" in dom
    assert '<g class="fault"><title>&lt;b&gt;x&lt;/b&gt;&lt;script&gt;' in dom
    assert (dom.count("<svg"), dom.count('class="fused"'), dom.count("<script")) == (3, 1, 0)


@pytest.mark.parametrize(
    ("name", "drawings"), [("faster_rcnn_tf1_15.pb", 10), ("bert_torch_opset13.onnx", 3)]
)
def test_each_kind_is_drawn_once(cli, tmp_path, name, drawings):
    assert (
        cli("apply", PATTERNS, MODELS / "zoo" / name, "--dry-run", "--report", tmp_path / "r.html")[
            0
        ]
        == 0
    )
    assert (tmp_path / "r.html").read_text().count("<svg") == drawings


def test_the_report_replaces_no_model(cli, tmp_path):
    model = shutil.copy(MODELS / "zoo" / "box_ops_tf1_15.pb", tmp_path / "m.pb")
    for page in (model, tmp_path / "m.fused.pb"):
        assert cli("apply", model, "--report", page)[0] == 2
    assert os.listdir(tmp_path) == ["m.pb"]
