const NAMED = 5;

/** The first few, for an Event or a condition. */
export function listOf(items: readonly string[]): string {
  const more = items.length - NAMED;
  return items.slice(0, NAMED).join(', ') + (more > 0 ? ` and ${more} more` : '');
}
