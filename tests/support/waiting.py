import time


def until(condition, seconds=40):
    """Returns the condition's first true value."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "The condition never came true."
        time.sleep(0.02)
    return value
