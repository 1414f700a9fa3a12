"""Writes the records of oneDNN's faults into the manual: `python -m tests.onednn.fault_tables`."""

import re

from pdlib.cpu.onednn import faults
from pdlib.cpu.onednn.faults.record import NOT_REF
from tests.support import ROOT

PAGE = ROOT / "docs/onednn-faults.md"


def kinds(fault):
    return ", ".join(kind.replace("_", " ") for kind in fault.kinds) or "any"


def kernel(fault):
    return "all but `ref`" if fault.kernel == NOT_REF else f"`{fault.kernel}`"


def when(fault):
    bounds = {"from": fault.since, "before": fault.before}
    versions = [f"{word} {version[0]}.{version[1]}" for word, version in bounds.items() if version]
    return "; ".join([fault.when, *versions])


def table(heads, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heads, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(heads) + "|", *(f"| {line} |" for line in lines[1:])])


def request_table(records):
    rows = [
        (kinds(fault), when(fault) + (f", on {kernel(fault)}" if fault.kernel else ""), fault.reason, fault.remedy)
        for fault in records
    ]
    return table(("Kind", "When", "What oneDNN does", "What pdlib does"), rows)


def kernel_table(records):
    rows = [(kinds(fault), kernel(fault), when(fault), fault.reason) for fault in records]
    return table(("Kind", "Kernel", "When", "Fault"), rows)


def tables():
    def in_order(records):
        return sorted(records, key=lambda fault: fault.kinds)

    requests, kernels = in_order(faults.DECLINED + faults.WORKAROUNDS), in_order(faults.PASSED_OVER)
    return {
        "bugs": request_table(fault for fault in requests if not fault.is_limit),
        "kernels": kernel_table(fault for fault in kernels if not fault.is_limit),
        "limits": request_table(fault for fault in requests + kernels if fault.is_limit),
    }


def current_page():
    """The page, with each table that follows a comment of its name made anew."""
    text = PAGE.read_text(encoding="utf-8")
    for name, made in tables().items():
        mark = f"<!-- made from the records: {name} -->\n"
        before, after = text.split(mark)
        text = before + mark + made + "\n" + re.sub(r"\A(\|.*\n)*", "", after)
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
