import { expect } from '@jest/globals';
import { isPod, manager, once, type Run, runsOf, testAtOnce, titleOf } from './run.ts';
import { NO_CHILDREN, subjectsBut } from './subjects.ts';

/** What must stay: every pod, every template, and the signature by which node work knows its spec. */
async function snapshot(run: Run): Promise<object> {
  const objects = [await run.read(), ...(await run.children())].filter((object) => !isPod(object));
  const states = objects.map((object) => {
    const { metadata, spec, status } = object;
    const template = object === objects[0] ? undefined : spec?.template;
    return [titleOf(object), { uid: metadata.uid, template, signature: status?.signature }];
  });
  return { pods: await run.podUids(), ...Object.fromEntries(states) };
}

export function equalSpecs(): void {
  const runs = runsOf('equal', subjectsBut(NO_CHILDREN));
  const snapshots = new Map<Run, object>();

  for (const respelled of [true, false]) {
    testAtOnce(
      respelled ? 'it is written another way' : 'it is written the first way again',
      runs,
      async (run) => {
        if (respelled) await run.start();
        snapshots.set(run, await snapshot(run));
        const { generation = 0 } = (await run.read()).metadata;
        await run.edit({ respelled });
        expect((await run.read()).metadata.generation).toBeGreaterThan(generation);
      },
    );

    const idle = once(() => manager.idle());
    testAtOnce('no pod is replaced, and no template or signature changes', runs, async (run) => {
      await idle();
      expect(await snapshot(run)).toEqual(snapshots.get(run));
    });
  }
}
