import type { ReasonCatalogue } from '@tutti/runtime';

/** By controller. It is for the generator: importing it into the command would put its text into the bundle. */
export const REASON_CATALOGUES: Readonly<Record<string, ReasonCatalogue>> = {};
