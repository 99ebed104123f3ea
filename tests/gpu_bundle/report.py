"""Records each result as it comes, so that a run which is cut short has still said what it found."""

import json
import textwrap
from collections import Counter, defaultdict
from dataclasses import asdict

from gpu_bundle.workers import FAILED, OUT_OF_TIME, PASSED, STATUSES

MOST_CHARACTERS = 300
MOST_LINES = 10  # of each status in each stage, so that one fault in every job does not bury the rest


class Report:
    """results.jsonl gets every result in full. What is printed is brief, and goes to report.txt too."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.results = folder, defaultdict(list)

    def say(self, text):
        self._append("report.txt", text)
        print(text, flush=True)

    def add(self, stage, result):
        self.results[stage].append(result)
        self._append("results.jsonl", json.dumps({"stage": stage} | asdict(result)))
        alike = sum(other.status == result.status for other in self.results[stage])
        if result.status not in (PASSED, OUT_OF_TIME) and alike <= MOST_LINES:
            detail = " ".join(result.detail.partition('\n  File "')[0].split())[:MOST_CHARACTERS]
            self.say(f"{'FAIL' if result.status == FAILED else result.status} {stage} {result.name}: {detail}")
        for name, figure in result.figures.items():
            if isinstance(figure, str):
                self.say(f"{name}: {figure}")

    def summarize(self, stage):
        counts = Counter(result.status for result in self.results[stage])
        shown = [status for status in STATUSES if counts[status] or status in (PASSED, FAILED)]
        self.say(f"{stage}: " + ", ".join(f"{counts[status]} {status}" for status in shown))
        if late := [result.name for result in self.results[stage] if result.status == OUT_OF_TIME]:
            self.say(textwrap.shorten(f"  out of time: {' '.join(late)}", MOST_CHARACTERS))

    def tabulate(self, stage, ratio, caption):
        rows = defaultdict(dict)
        for result in filter(lambda result: result.figures, self.results[stage]):
            rows[result.name.partition(".")[0]] |= result.figures
        if not rows:
            return
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        self.say(f"forward plus backward in ms; {caption}")
        self.say(f"{stage:16}" + "".join(f"{column:>11}" for column in (*columns, "ratio")))
        for name, row in rows.items():
            cells = [*map(row.get, columns), _ratio_of(row, ratio)]
            self.say(f"{name:16}" + "".join(f"{'-':>11}" if cell is None else f"{cell:11.3f}" for cell in cells))

    def count(self, status):
        return sum(result.status == status for results in self.results.values() for result in results)

    def _append(self, name, line):
        with open(self.folder / name, "a") as file:
            print(line, file=file)


def _ratio_of(row, ratio):
    try:
        return ratio(row)
    except (KeyError, ValueError, ZeroDivisionError):  # a figure is missing
        return None
