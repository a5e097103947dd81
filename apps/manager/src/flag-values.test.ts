import { expect, test } from '@jest/globals';
import * as values from './flag-values.ts';

test.each([
  ['parseDurationMs', '500ms', 500],
  ['parseDurationMs', '1m30s', 90_000],
  ['parseDurationMs', '1.5h', 5_400_000],
  ['parseBindAddress', ':8080', { port: 8080 }],
  ['parseBindAddress', '127.0.0.1:0', { host: '127.0.0.1', port: 0 }],
  ['parseBindAddress', '[::1]:80', { host: '::1', port: 80 }],
  ['parseBindAddress', '0', false],
  ['parseNamespaces', ' a, b,a,', ['a', 'b']],
  ['parseNamespaces', '', []],
  ['parseLabels', 'example.com/a=b, c=', { 'example.com/a': 'b', c: '' }],
  ['parseBoolean', 'False', false],
  ['parseBoolean', '1', true],
  ['parseRate', '0.5', 0.5],
])('%s reads %j', (parser, text, value) => {
  expect(values[parser](text)).toEqual(value);
});

test.each([
  ...['15', '', '-1s', '0s', '1s ', '2d', '25h'].map((text) => ['parseDurationMs', text, 'Use a duration']),
  ...['8080', ':70000', '::1:80', 'host:'].map((text) => ['parseBindAddress', text, 'Use :PORT']),
  ...['0', '1.5', '1e3'].map((text) => ['parseCount', text, 'whole number']),
  ['parseNamespaces', 'a,Team_B', '"Team_B" is not a valid namespace name'],
  ['parseNamespaces', ',', 'names no namespace'],
  ...['a', '=b', 'a=b=c', 'a!=b', 'a=b c'].map((text) => ['parseLabels', text, 'not a valid label']),
  ['parseLabels', 'a=b,a=c', 'gives a two values'],
  ['parseLabels', '', 'names no label'],
  ['parseBoolean', 'yes', 'true or false'],
  ['parseObjectName', 'a,b=c', 'lower-case'],
])('%s refuses %j', (parser, text, message) => {
  expect(() => values[parser](text)).toThrow(message);
});
