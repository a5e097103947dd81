import { connectionOf, pythonCommand } from './python.ts';

const FROM_ENVIRONMENT = '${DASK_SCHEDULER_ADDRESS}';
const env = [{ name: 'TARGET', value: 'tls://calc:1' }];
const connection = (...args: string[]) => connectionOf({ name: 'worker', args, env }, 'calc-scheduler');

test.each([
  ['dask worker --nthreads 1', FROM_ENVIRONMENT],
  ['dask worker tls://calc:1', 'tls://calc:1'],
  ['dask worker --name=a calc-scheduler:8786', 'calc-scheduler:8786'],
  ['dask worker tcp://$(HOST):1', 'tcp://${HOST}:1'],
  ['dask worker $(TARGET)', '${TARGET}'],
  ['sh -c "exec dask worker $TARGET"', '$TARGET'],
  ['dask worker --host tls:// --contact-address tls://me:1 tls://calc:1', 'tls://calc:1'],
  ['dask worker --listen-address=tcp://0.0.0.0:1', FROM_ENVIRONMENT],
  ['sh -c "pip install -i https://mirror/simple x && dask worker"', FROM_ENVIRONMENT],
  ['sh -c "aws s3 cp s3://bucket/x .; dask worker \'tcp://calc:1\'"', 'tcp://calc:1'],
])('the scheduler of `%s` is at %s', (command, address) => {
  expect(connection(command)).toEqual({ address, tls: {} });
});

test('certificates come from the flags, in either spelling, and keep their variables', () => {
  expect(connection('--tls-ca-file', '/ca', '--tls-cert=$(DIR)/crt', '--tls-key=/key').tls).toEqual({
    tls_ca_file: '/ca',
    tls_worker_cert: '${DIR}/crt',
    tls_worker_key: '/key',
  });
});

test('a script loses its comments and empty lines, and keeps a # within a line', () => {
  expect(pythonCommand('\n# why\nif a:\n    # why\n\n    b("#")\n', { c: 1 }, 'd').slice(3)).toEqual([
    'if a:\n    b("#")\n',
    '{"c":1}',
    'd',
  ]);
});
