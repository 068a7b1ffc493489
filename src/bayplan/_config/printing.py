"""A configuration as YAML that kube-scheduler reads back the same."""

import yaml

from bayplan._documents import scalars


def as_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    """Quotes all text that Kubernetes would read as something else, such as y or 1e3."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if scalars.resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
