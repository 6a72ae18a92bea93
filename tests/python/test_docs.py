"""The Python examples in the docs run, each page's in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/sampling.md",
        "docs/logprobs.md",
        "docs/processing.md",
        "docs/beams.md",
        "docs/speculation.md",
        "docs/softmax.md",
        "docs/linear.md",
        "docs/arrays.md",
        pytest.param("docs/transformers.md", marks=pytest.mark.model),
    ],
)
def test_examples_run(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    exec("\n".join(examples), {})
