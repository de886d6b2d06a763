"""`fusedsl learn`."""

import argparse
from pathlib import Path

from fusedsl.authoring.idioms import library_idioms
from fusedsl.authoring.learn import learn
from fusedsl.cli.inputs import find_scope
from fusedsl.cli.terminal import Progress, say
from fusedsl.engine import about, views_of
from fusedsl.hosts.registry import DIALECTS, read_model
from fusedsl.language.loader import Loader


def run(options: argparse.Namespace) -> None:
    with Progress().shown() as progress:
        model, loader = read_model(Path(options.model)), Loader(DIALECTS)
        progress.update("drafting", 0.0)
        with about(Path(options.model)):
            views = views_of(model)
            _, view, path = find_scope(views, options.scope)
            idioms = library_idioms(loader, model.dialect.name)
            text = learn(view, path, options.op, [each for _, each in views], loader, idioms)
    for line in text.splitlines():
        say(line)
