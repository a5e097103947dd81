import { expect, test } from '@jest/globals';
import { CONTROLLERS } from '@tutti/manager';
import { parse } from 'yaml';
import { generatedFiles } from './files.ts';

test('a new controller gets its switch, schema, roles and reference with no edit of the chart', () => {
  const files = generatedFiles([...CONTROLLERS, { ...CONTROLLERS[1], name: 'fifth' }]);
  const chartFile = (path) => parse(files.get(`deploy/helm/tutti/${path}`));
  expect(chartFile('values.yaml').controllers).toMatchObject({
    fifth: { enabled: true },
    runtimetaskgroup: { enabled: false },
  });
  expect(chartFile('values.schema.json').properties.controllers.properties).toHaveProperty('fifth');
  expect(chartFile('generated/fifth/controller.yaml').own.userRules.edit).not.toEqual([]);
  expect(files.get('docs/reference/chart-values.md')).toContain('`controllers.fifth.enabled`');
});
