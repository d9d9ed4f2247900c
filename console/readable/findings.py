"""The words for what a backtest found, for its page and its command."""

from runs.proving.reports import Report

# Each has its words and its tone, in the order in which they matter.
FINDINGS = {
    "gone": ("Wrong or declined, and now gone", "good"),
    "still_there": ("Wrong or declined, and still there", "bad"),
    "missing": ("Approved or right, and now missing", "bad"),
    "changed": ("Approved or right, and now changed", "attention"),
    "new": ("New, and nobody has judged it", "attention"),
    "moved": ("Never judged, and now changed or missing", "attention"),
    "ending": ("The run no longer succeeds", "bad"),
    "unknown": ("Not known, as it did not get that far", "attention"),
    "kept": ("Kept as it was", "quiet"),
}
# Shown even at zero, because that is news.
_ALWAYS = ("gone", "still_there", "missing", "changed", "new", "kept")


def rows_of(report: Report) -> list[tuple[str, str, str, list[int]]]:
    """Return each finding that is worth a row, with its words, its tone and each side's count."""
    found = [side.findings for side in report.sides]
    return [
        (key, words, tone, [each[key] for each in found])
        for key, (words, tone) in FINDINGS.items()
        if key in _ALWAYS or any(each[key] for each in found)
    ]
