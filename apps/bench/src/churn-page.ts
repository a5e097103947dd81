import { type PageSection, pageSection } from '@tutti/testing';

export const FULL_MINUTES = 20;

/** Where a churn of this length writes its table. A shorter one than usual proves less, and writes nothing. */
export function churnSection(path: string, minutes: number): PageSection | undefined {
  return minutes >= FULL_MINUTES ? pageSection(path, 'npm run bench:churn') : undefined;
}
