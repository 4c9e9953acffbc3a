import os
from pathlib import Path


def variable(name, default=""):
    return os.environ.get(f"STANDIN_{name}") or default


def trace(line):
    if path := variable("TRACE"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(line + "\n")
