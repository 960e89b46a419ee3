"""`regressgate schema`."""

import argparse

from regressgate.cli import PASSED
from regressgate.config.schema import workload_file_schema
from regressgate.store.files import json_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Save it, and start a workload file with: # yaml-language-server: $schema=FILE"


def run(args: argparse.Namespace) -> int:
    print(json_text(workload_file_schema()))
    return PASSED
