"""Reads a folder of JUnit reports, from GoogleTest and pytest, and says what was skipped and why."""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

MAX_NAMES = 5  # for one reason


def summarize(folder: Path) -> str:
    counts: Counter[str] = Counter()
    skipped: defaultdict[str, list[str]] = defaultdict(list)  # test names, by reason
    for report in sorted(folder.glob("*.xml")):
        for case in ElementTree.parse(report).iter("testcase"):
            name = f"{case.get('classname')}.{case.get('name')}"
            if case.find("failure") is not None or case.find("error") is not None:
                counts["failed"] += 1
            elif (skip := case.find("skipped")) is not None:
                # GoogleTest puts the place in the source on a line before the reason.
                skipped[skip.get("message", "").strip().rpartition("\n")[2]].append(name)
            elif case.get("status") == "notrun":
                skipped["disabled"].append(name)
            else:
                counts["passed"] += 1

    lines = []
    for reason, names in skipped.items():
        lines += [f"Skipped: {reason}", *(f"  {name}" for name in names[:MAX_NAMES])]
        if len(names) > MAX_NAMES:
            lines.append(f"  and {len(names) - MAX_NAMES} more, which the reports in {folder} name")
    skip_count = sum(map(len, skipped.values()))
    return "\n".join([*lines, f"{counts['passed']} passed, {counts['failed']} failed, {skip_count} skipped"])


if __name__ == "__main__":
    print(summarize(Path(sys.argv[1])))
