// Places items in the plane from their distances to a few landmarks, so it serves any metric.
// This is Pivot MDS (Brandes and Pich, 2006).

const dot = (a, b) => a.reduce((sum, x, at) => sum + x * b[at], 0);
const mean = (numbers) => numbers.reduce((sum, x) => sum + x, 0) / numbers.length;

/** The leading eigenvector of a symmetric matrix among those at right angles to `others`. */
function leading(matrix, others) {
  let vector = matrix.map((_, at) => Math.sin(1 + at * (others.length + 1)));
  let value = 0;
  for (let round = 0; round < 200; round++) {
    vector = matrix.map((row) => dot(row, vector));
    for (const other of others) {
      const shared = dot(vector, other.vector);
      vector = vector.map((x, at) => x - shared * other.vector[at]);
    }
    value = Math.hypot(...vector);
    if (value <= 1e-12 * (others[0]?.value ?? 0)) return { vector: vector.map(() => 0), value: 1 };
    vector = vector.map((x) => x / value);
  }
  return { vector, value };
}

/** Takes each item's squared distances to the landmarks. Returns the function from such a row to [x, y]. */
export function fitProjection(rows) {
  const usual = rows[0].map((_, column) => mean(rows.map((row) => row[column])));
  const centered = (row) => {
    const gaps = row.map((x, column) => usual[column] - x);
    const shift = mean(gaps);
    return gaps.map((x) => x - shift);
  };
  const table = rows.map(centered);
  const columns = usual.map((_, column) => table.map((row) => row[column]));
  const products = columns.map((a) => columns.map((b) => dot(a, b)));
  const first = leading(products, []);
  const axes = [first, leading(products, [first])];
  return (row) => axes.map(({ vector, value }) => dot(centered(row), vector) / value ** 0.25);
}
