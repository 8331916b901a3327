// The panels of a collection's page, in order. Each is a function from a context to an element, or to null
// if it has nothing to show for this collection. The context has:
//
//   info                    the collection's info when the page was opened
//   post(operation, body)   calls the operation on the collection, and resolves to its reply
//   emit(event, detail), on(event, listener)
//       "similar" asks for a search from the item with that id
//       "hits" tells of a search: {query, id, hits}
//
// A panel of class "card" takes the whole width, and "card half" shares it.

import { browsePanel } from "./browse.js";
import { mapPanel } from "./map.js";
import { profilePanel } from "./profile.js";
import { searchPanel } from "./search.js";

export const PANELS = [searchPanel, mapPanel, profilePanel, browsePanel];
