"""The word and the tone of each outcome of an effect."""

BADGES = {
    "sent": ("In flight", "running"),
    "done": ("Done", "good"),
    "error": ("Refused by the service", "bad"),
    "unknown": ("Outcome unknown", "unknown_outcome"),
    "happened": ("Happened", "good"),
    "not_happened": ("Did not happen", "quiet"),
}
