"""The engines' messages name a command's flags. On a page they name the form's fields. No Streamlit."""

import re

LABELS = {  # by kind of run
    "tuning": {
        "--column": "Rename columns",
        "--current": "Your current config",
        "--decimal": "Decimal mark",
        "--device": "Device",
        "--dtype": "dtype",
        "--gpu": "GPU",
        "--grid": "Number of tiles",
        "--kernel": "Kernel",
        "--keys": "Your kernel's sizes",
        "--loops": "Steps of a tile",
        "--rank": "Rank",
        "--shape": "Add to every shape",
        "--sms": "SM count",
        "--tp": "GPUs",
    },
    "variants": {
        "--budget": "Time budget (s)",
        "--device": "Device",
        "--generate": "Generate text",
        "--inductor": "Also time Inductor",
        "--max-error": "Error bound",
        "--max-weight-mb": "Cap on weights (MB)",
        "--pin": "Force a variant",
        "--shapes": "Sample shapes",
        "--text": "Your own text",
    },
    "cycles": {
        "--bus": "Declare a bus",
        "--clock": "Clock",
        "--data": "Data",
        "--fpga": "FPGA",
        "--max-cycles": "Cycle limit",
        "--max-luts": "Most LUTs",
        "--min-mhz": "Lowest MHz",
        "--reset": "Reset",
        "--simulator": "Simulator",
        "--without": "Rewrites to leave out",
    },
}
_VALUE = r"[^\s=]+=\w+(?:[.,]\w+)*|(?:none|cpu|cuda|point|comma|\d+)\b"
# A whole command, which is set in backticks, keeps its flags.
_FLAG = re.compile(rf"`[^`\n]*`|(?<![^\s(])(--[a-z]+(?:-[a-z]+)*)(?![\w-]|\.\w)(?: ({_VALUE}))?")


def with_fields(message: str, kind: str) -> str:
    """`--clock none` becomes “Clock” set to none. A flag that no form of this kind has stays as it is."""
    labels = LABELS.get(kind, {})

    def field(found: re.Match[str]) -> str:
        flag, value = found.groups()
        if flag not in labels:
            return found[0]
        return f"“{labels[flag]}”" + (f" set to {value}" if value else "")

    return _FLAG.sub(field, message)
