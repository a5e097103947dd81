import type { ReconcileContext } from '@tutti/runtime';
import { APPROVED_ANNOTATION } from '@tutti/runtime';
import type { DaskJob } from '../kinds.ts';
import { earlierRunOf, recordRun, type Run, runOf } from './record.ts';
import { APPROVED, NOT_APPROVED, planEndedEarlier } from './restore.ts';

const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';
const SUSPENDED = { type: 'Suspended', status: 'True' };
const EXPORTED = { [LAST_APPLIED]: '{"status":{"jobStatus":"Successful","clusterName":"jan"}}' };

type Annotations = Record<string, string>;

const jobOf = (annotations: Annotations = {}, status?: object): DaskJob =>
  ({ metadata: { name: 'jan', uid: 'new', annotations }, status }) as DaskJob;

/** The annotations that `recordRun` sends, if it writes. */
async function written(job: DaskJob, run: Run): Promise<Annotations | undefined> {
  let sent: Annotations | undefined;
  const patch = (_kind: unknown, _key: unknown, { metadata }: DaskJob) => (sent = metadata.annotations);
  await recordRun({ client: { patch } } as unknown as ReconcileContext, job, run);
  return sent;
}

async function recordOf(run: Run): Promise<Annotations> {
  const entries = Object.entries((await written(jobOf(), run))!);
  return Object.fromEntries(entries.filter(([key]) => key !== APPROVED_ANNOTATION));
}

test('a held job stays held when its record is removed or replaced, until it is approved', async () => {
  const held = { conditions: [SUSPENDED, NOT_APPROVED] };
  expect(earlierRunOf(jobOf({}, held))?.state).toBe('Unknown');
  expect(earlierRunOf(jobOf(await recordOf({ uid: 'old', state: 'Pending' }), held))?.state).toBe('Unknown');
  expect(earlierRunOf(jobOf(await recordOf({ uid: 'new', state: 'Pending' }), held))).toBeUndefined();
});

test('a job that was restored as ended gets a record of that end when it loses the first', () => {
  const { fields, conditions } = planEndedEarlier(jobOf(), { state: 'Successful' });
  const stripped = jobOf({}, { ...fields, conditions });
  expect(earlierRunOf(stripped)).toBeUndefined();
  expect(runOf(stripped).state).toBe('Successful');
});

test('a copy in which the name is replaced throughout is a new job', async () => {
  const job = jobOf({ ...EXPORTED, ...(await recordOf({ uid: 'old', state: 'Successful' })) });
  expect(earlierRunOf(job)?.state).toBe('Successful');
  expect(earlierRunOf(JSON.parse(JSON.stringify(job).replaceAll('jan', 'feb')) as DaskJob)).toBeUndefined();
});

test.each([
  ['has a runner', { jobRunnerPodName: 'jan-runner' }],
  ['has a cluster', { clusterName: 'jan' }],
  ['is suspended', { conditions: [SUSPENDED] }],
  ['is approved and suspended', { conditions: [SUSPENDED, APPROVED] }],
])("another's record does not end a job that %s", async (_, status) => {
  expect(earlierRunOf(jobOf(await recordOf({ uid: 'old', state: 'Successful' }), status))).toBeUndefined();
});

test('a runner that is restored after the job has made its cluster still counts', async () => {
  const job = jobOf(await recordOf({ state: 'Started' }), { clusterName: 'jan' });
  expect(earlierRunOf(job)?.state).toBe('Started');
});

test('the way to run an ended job again holds for one that has no record', () => {
  const job = jobOf(EXPORTED);
  const { conditions } = planEndedEarlier(job, earlierRunOf(job)!);
  expect(conditions.at(-1)?.message).toMatch(/a manifest with only its name and spec$/);
  expect(earlierRunOf(jobOf())).toBeUndefined();
});

test('an approval is removed even if the record is up to date', async () => {
  const run: Run = { uid: 'new', state: 'Started' };
  const record = await recordOf(run);
  expect(await written(jobOf(record), run)).toBeUndefined();
  expect(await written(jobOf({ ...record, [APPROVED_ANNOTATION]: 'true' }), run)).toEqual({
    ...record,
    [APPROVED_ANNOTATION]: null,
  });
});
