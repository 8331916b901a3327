"""What is in walking distance? Values are [latitude, longitude], and distances are metres."""

import tempfile

import nearkit

PLACES = {
    "Trocadéro": ([48.8629, 2.2871], "square"),
    "Arc de Triomphe": ([48.8738, 2.2950], "monument"),
    "Musée d'Orsay": ([48.8600, 2.3266], "museum"),
    "Louvre": ([48.8606, 2.3376], "museum"),
    "Notre-Dame": ([48.8530, 2.3499], "church"),
    "Sacré-Cœur": ([48.8867, 2.3431], "church"),
}
EIFFEL_TOWER = [48.8584, 2.2945]

with tempfile.TemporaryDirectory() as directory, nearkit.open(directory) as db:
    places = db.create("places", metric="haversine")
    positions, kinds = zip(*PLACES.values(), strict=True)
    places.upsert(list(PLACES), positions, [{"kind": kind} for kind in kinds])

    print("Within 2 km of the Eiffel Tower:")
    for hit in places.search(EIFFEL_TOWER, radius=2000):
        print(f"  {hit.distance:5.0f} m  {hit.id}")

    museum = places.search(EIFFEL_TOWER, k=1, filter={"kind": "museum"})[0]
    print(f"Nearest museum: {museum.id}, {museum.distance / 1000:.1f} km away")
