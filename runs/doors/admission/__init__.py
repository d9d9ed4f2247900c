"""The tool door's first half, which decides whether a call may be sent.

A call must name a granted tool and have valid arguments (`validation`), and pass the rules
(`rulings`). Its exact request is then stored with a digest (`rendering`, `judging`), and a person
is asked if one must be (`cards`). `admitting` takes these steps in order.
"""

from runs.doors.admission.admitting import admit, confirm, foresee, revise, still_stands
from runs.doors.admission.refusal import Refused

__all__ = ["Refused", "admit", "confirm", "foresee", "revise", "still_stands"]
