"""Find texts that are nearly the same, by the share of five-letter pieces that they have in common."""

import re
import tempfile

import nearkit

TEXTS = {
    "a": "Bright two-room flat near the station, with a balcony and a new kitchen.",
    "b": "Road bike for sale, 54 cm frame, barely used, new tyres.",
    "c": "BRIGHT two room flat near the station - with balcony and a new kitchen!",
    "d": "Quiet room in a shared flat, ten minutes from the university.",
    "e": "For sale: road bike, 54 cm frame, barely used, new tyres.",
}


def shingles(text: str) -> list[str]:
    plain = " ".join(re.findall(r"\w+", text.lower()))
    return [plain[start : start + 5] for start in range(len(plain) - 4)]


with tempfile.TemporaryDirectory() as directory, nearkit.open(directory) as db:
    ads = db.create("ads", metric="jaccard")
    ads.upsert(list(TEXTS), [shingles(text) for text in TEXTS.values()])

    # A search from a stored item leaves that item out.
    for id, hits in zip(TEXTS, ads.search_batch(ids=list(TEXTS), radius=0.5), strict=True):
        for hit in hits:
            if id < str(hit.id):
                print(f"{id} and {hit.id} are {1 - hit.distance:.0%} alike")
