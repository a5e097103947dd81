import { afterEach, expect, test } from '@jest/globals';
import { DASK_IMAGE, repositoryPath } from '@tutti/testing';
import { parseOptions } from './options.ts';

const file = repositoryPath('package.json');
const original = process.env;

afterEach(() => {
  process.env = original;
});

test('the ambient KUBECONFIG names no cluster, and other arguments go to Jest in order', () => {
  process.env = { KUBECONFIG: file };
  expect(parseOptions(['dask', '-t', 'two words', '--bail'])).toEqual({
    jestArguments: ['dask', '-t', 'two words', '--bail'],
  });
});

test('a cluster is named by flags or by variables, relative to where npm was called', () => {
  const named = { kubeconfig: file, managerImage: 'localhost:5000/tutti:1', daskImage: DASK_IMAGE };
  process.env = { INIT_CWD: repositoryPath('apps') };
  expect(
    parseOptions(['-t', 'x', '--kubeconfig', '../package.json', `--image=${named.managerImage}`]),
  ).toEqual({
    named,
    jestArguments: ['-t', 'x'],
  });
  process.env = {
    TUTTI_E2E_KUBECONFIG: file,
    TUTTI_E2E_IMAGE: named.managerImage,
    TUTTI_E2E_DASK_IMAGE: 'dask:2',
  };
  expect(parseOptions([]).named).toEqual({ ...named, daskImage: 'dask:2' });
});

test.each([
  [[`--kubeconfig=${file}`], 'needs --image'],
  [['--image=tutti:1'], 'need --kubeconfig'],
  [['--kubeconfig=', '--image=tutti:1'], 'does not exist'],
  [['--kubeconfig=/nonexistent', '--image=tutti:1'], 'does not exist'],
  [[`--kubeconfig=${file}`, '--image=localhost:5000/tutti'], 'repository:tag'],
])('%j is refused', (args, message) => {
  process.env = {};
  expect(() => parseOptions(args)).toThrow(message);
});
