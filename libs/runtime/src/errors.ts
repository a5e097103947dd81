/** Ends the process with its message and no stack. */
export class FatalError extends Error {}
