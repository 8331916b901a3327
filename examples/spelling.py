"""Correct spelling: of the words within two edits, suggest the nearest, and of those the commonest."""

import re
import tempfile
from collections import Counter
from pydoc_data.topics import topics

import nearkit

# Any text will do as a dictionary. This is Python's built-in help.
uses = Counter(re.findall("[a-z]+", " ".join(topics.values()).lower()))

with tempfile.TemporaryDirectory() as directory, nearkit.open(directory) as db:
    words = db.create("words", metric="levenshtein")
    words.upsert(list(uses), list(uses), [{"uses": count} for count in uses.values()])

    for typo in ["fuction", "argumnet", "dictonary", "zzzzzz"]:
        hits = sorted(words.search(typo, radius=2), key=lambda hit: (hit.distance, -hit.payload["uses"]))
        print(f"{typo}: {', '.join(str(hit.id) for hit in hits[:3]) or 'no suggestion'}")
