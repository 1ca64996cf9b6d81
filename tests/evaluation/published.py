"""Counts and results from the two papers."""

# Loft 2023, Tables 2 and 3. Kept lesions by certainty in (reference, test); then lost and invented by certainty.
KEPT_GRADES = [("definite", "definite"), ("suspicious", "definite"), ("definite", "suspicious")]
LOFT_COUNTS = {
    "liver": ((17, 0, 0), (14, 5), (12, 9)),
    "pancreas": ((6, 0, 0), (0, 0), (1, 0)),
    "abdominal": ((35, 1, 0), (10, 3), (7, 4)),
    "extraabdominal lymph nodes": ((5, 0, 0), (0, 0), (0, 1)),
    "bone": ((9, 0, 1), (6, 1), (2, 0)),
    "other": ((4, 0, 0), (1, 0), (1, 0)),
}
LOFT_TABLE_2 = {
    "liver": ["17", "21", "19", "47% (30–65)", "55% (38–71)"],
    "pancreas": ["6", "1", "0", "100% (54–100)", "14% (0–58)"],
    "abdominal": ["36", "11", "13", "73% (59–85)", "23% (12–38)"],
    "extraabdominal lymph nodes": ["5", "1", "0", "100% (48–100)", "17% (0–64)"],
    "bone": ["10", "2", "7", "59% (33–82)", "17% (2–48)"],
    "other": ["4", "1", "1", "80% (28–99)", "20% (1–72)"],
    "Overall": ["78", "37", "40", "66% (57–75)", "32% (24–42)"],
}
# Ouyang 2019, Tables I and III, and the error rates in its text.
OUYANG_TABLES = [([[50, 7, 57], [1, 22, 23], [51, 29, 80]], 0.10), ([[49, 8, 57], [1, 22, 23], [50, 30, 80]], 0.1125)]


def loft_lesions():
    """Each lesion's organ and its certainty in the reference and in the test image, or None."""
    grades = [*KEPT_GRADES, ("definite", None), ("suspicious", None), (None, "definite"), (None, "suspicious")]
    for organ, (kept, lost, invented) in LOFT_COUNTS.items():
        for grade, count in zip(grades, (*kept, *lost, *invented), strict=True):
            yield from [(organ, *grade)] * count


def ouyang_readings(table):
    """The 80 pairs of (reference, test) status."""
    return [(bool(a), bool(b)) for a in (0, 1) for b in (0, 1) for _ in range(table[a][b])]
