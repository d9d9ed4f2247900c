"""Running a program under bubblewrap, with no more of the machine than it is given.

Start with `sandbox`. Nothing here uses Django: it runs in processes that hold none of our secrets.
"""
