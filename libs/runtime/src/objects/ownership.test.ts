import { expect, test } from '@jest/globals';
import { claimOf } from './ownership.ts';

const deleting = (yes) => (yes ? { deletionTimestamp: 'now' } : {});
const [no, yes] = [false, true];

test.each([
  // controller, matches, parent deleting, child deleting
  ['other', yes, no, no, 'ignore'],
  ['other', no, no, no, 'ignore'],
  ['us', yes, no, no, 'keep'],
  ['us', yes, yes, yes, 'keep'],
  ['us', no, no, no, 'release'],
  ['us', no, no, yes, 'release'],
  ['us', no, yes, no, 'ignore'],
  [undefined, yes, no, no, 'adopt'],
  [undefined, yes, yes, no, 'ignore'],
  [undefined, yes, no, yes, 'ignore'],
  [undefined, no, no, no, 'ignore'],
])(
  'controlled by %s, matching %s, parent deleting %s, child deleting %s: %s',
  (uid, matches, parentGoing, childGoing, claim) => {
    const parent = { metadata: { uid: 'us', ...deleting(parentGoing) } };
    const child = {
      metadata: { ownerReferences: uid && [{ uid, controller: true }], ...deleting(childGoing) },
    };
    expect(claimOf(parent, child, matches)).toBe(claim);
  },
);

test('a namespaced parent adopts nothing from another namespace', () => {
  expect(claimOf({ metadata: { uid: 'us', namespace: 'a' } }, { metadata: { namespace: 'b' } }, true)).toBe(
    'ignore',
  );
});
