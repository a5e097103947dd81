import type * as z from 'zod';

/** Reads an annotation that anybody may have edited. Undefined for text that is absent, or is not such JSON. */
export function parseJsonAs<T>(schema: z.ZodType<T>, text: string | undefined): T | undefined {
  try {
    return text === undefined ? undefined : schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}
