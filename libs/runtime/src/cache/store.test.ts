import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Store } from './store.ts';

test('an index agrees with a scan, whenever it was first used', () => {
  const byTag = (object) => object.tags;
  const tag = fc.constantFrom('x', 'y', 'z');
  const step = fc.record({
    name: fc.constantFrom('a', 'b', 'c'),
    tags: fc.option(fc.array(tag)),
    look: fc.option(tag, { freq: 2 }),
  });
  const property = fc.property(fc.array(step, { maxLength: 30, size: 'max' }), (steps) => {
    const store = new Store();
    for (const { name, tags, look } of steps) {
      store.put(name, tags ? { metadata: { name }, tags } : undefined);
      if (look)
        expect(new Set(store.lookup(byTag, look))).toEqual(
          new Set(store.list().filter((object) => object.tags.includes(look))),
        );
    }
  });
  fc.assert(property, { seed: 6 });
});

test('only a controller reference with the uid, from the same namespace, is ownership', () => {
  const store = new Store();
  const child = (name, namespace, uid, controller) =>
    store.put(name, { metadata: { name, namespace, ownerReferences: [{ uid, controller }] } });
  child('ours', 'a', '1', true);
  child('shared', 'a', '1', false);
  child('predecessors', 'a', '0', true);
  child('elsewhere', 'b', '1', true);
  expect(
    store.ownedBy({ metadata: { namespace: 'a', uid: '1' } }).map(({ metadata }) => metadata.name),
  ).toEqual(['ours']);
});
