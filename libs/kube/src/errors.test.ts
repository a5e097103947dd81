import { expect, test } from '@jest/globals';
import { ApiError, isForbidden } from './errors.ts';

const forbidden = (why: string) =>
  new ApiError(403, { reason: 'Forbidden', message: `pods "a" is forbidden: ${why}` });

test('the 403 of an API server that is still starting counts as an outage', () => {
  const error = forbidden('not yet ready to handle request');
  expect(isForbidden(error)).toBe(false);
  expect(error).toMatchObject({ code: 503, reason: 'ServiceUnavailable' });
});

test('any other 403 is a refusal', () => {
  expect(isForbidden(forbidden('exceeded quota: two-pods'))).toBe(true);
});
