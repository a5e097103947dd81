import type { ReasonGroup } from './catalogue.ts';

export const SHARED_REASONS: readonly ReasonGroup[] = [];
