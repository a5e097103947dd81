/** Stops the manager. Its message says it all, so nobody needs its stack. */
export class FatalError extends Error {
  override name = 'FatalError';
}

/** The manager's options are wrong, or do not make sense together. */
export class OptionsError extends Error {
  override name = 'OptionsError';
}
