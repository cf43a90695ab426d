"""Writes `data/report.schema.json` from the classes in `report/model.py`."""

import json
from pathlib import Path

from kernelgate.report.storage import json_schema

FILE = Path(__file__).parents[1] / "harness/kernelgate/data/report.schema.json"

if __name__ == "__main__":
    FILE.write_text(json.dumps(json_schema(), indent=1) + "\n")
