"""`cukiln bench model`."""

from collections import Counter
from xml.etree import ElementTree

import pytest

pytest.importorskip("transformers")

from cukiln._bench.model import main
from cukiln._bench.model_chart import write_chart
from tiny_models import tiny_config

SVG = "{http://www.w3.org/2000/svg}"


def test_the_chart_is_to_scale_and_keeps_names_as_text(tmp_path):
    bars = {"before": Counter({"<script>": 30, "copy": 10}), "after": Counter({"fused": 10})}
    write_chart(tmp_path / "model.svg", {"Prefill": bars})
    parts = ElementTree.parse(tmp_path / "model.svg").findall(f"{SVG}rect")
    assert [float(part.get("width")) for part in parts] == [600, 200, 200]
    assert parts[0].findtext(f"{SVG}title") == "<script>: 30 µs"


def test_the_chart_does_not_replace_the_config(tmp_path, capsys):
    tiny_config("kimi_linear").save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    before = config.read_bytes()
    with pytest.raises(SystemExit, match="1"):
        main([str(config), "--chart", str(config)])
    assert "is not a chart" in capsys.readouterr().err
    assert config.read_bytes() == before


@pytest.mark.gpu
def test_it_lists_and_charts_the_kernels_of_both_sides(tmp_path, capsys, reference_code):
    tiny_config("kimi_linear").save_pretrained(tmp_path)
    sizes = "--layers 2 --prefill 70 --batch 2 --context 20 --samples 1 --rows 99".split()
    assert main([str(tmp_path / "config.json"), *sizes, "--chart", str(tmp_path / "model.svg")]) == 0
    before, after = capsys.readouterr().out.split("Decode step")[1].split("after:")
    assert "fused_decode" in after
    assert "fused_decode" not in before
    assert "delta_chunks" in (tmp_path / "model.svg").read_text()
