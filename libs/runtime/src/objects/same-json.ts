/** Whether a value, once written as JSON, would equal a stored one. Parts that they share cost nothing. */
export function isSameJson(value: unknown, stored: unknown): boolean {
  if (value === stored) return true;
  if (typeof value !== 'object' || value === null) return false;
  if (typeof stored !== 'object' || stored === null) return false;
  if (Array.isArray(value) || Array.isArray(stored)) {
    if (!Array.isArray(value) || !Array.isArray(stored) || value.length !== stored.length) return false;
    return value.every((item, index) => isSameJson(item ?? null, stored[index]));
  }
  const fields = Object.entries(value).filter(([, field]) => field !== undefined);
  return (
    fields.length === Object.keys(stored).length &&
    fields.every(
      ([name, field]) =>
        Object.hasOwn(stored, name) && isSameJson(field, (stored as Record<string, unknown>)[name]),
    )
  );
}
