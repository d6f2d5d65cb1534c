import re

import yaml

from helpers import ROOT
from jaxproof.config.loading import load_config
from jaxproof.config.schema import Config
from jaxproof.convert.families import parse_sizes

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_table_of_settings_is_complete():
    settings = set()
    for name, field in Config.model_fields.items():
        keys = getattr(field.annotation, "model_fields", None)
        settings |= {f"{name}.{key}" for key in keys} if keys else {name}
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert set(re.findall(r"^\| `([a-z_.]+)` \|", page, re.M)) == settings


def test_every_example_config_is_valid(monkeypatch):
    monkeypatch.chdir(ROOT)
    texts = [path.read_text() for path in (ROOT / "examples").glob("*.yaml")]
    texts += re.findall(r"```yaml\n(.*?)```", "".join(page.read_text() for page in PAGES), re.S)
    models = [load_config(yaml.safe_load(text)).model for text in texts]
    assert all(isinstance(model, str) or parse_sizes(model) for model in models)
    assert len(models) >= 3
