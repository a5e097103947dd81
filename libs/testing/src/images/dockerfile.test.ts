import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { repositoryPath } from '../paths.ts';
import { readFinalStage } from './dockerfile.ts';

const dockerfile = readFileSync(repositoryPath('deploy/Dockerfile'), 'utf8');

test('the Dockerfile ships the bundles and the licence on Node 24, as the chart expects them', () => {
  expect(readFinalStage(dockerfile)).toMatchObject({
    base: expect.stringContaining('nodejs24'),
    files: [
      { source: 'dist/', target: '/app/' },
      { source: 'LICENSE', target: '/app/LICENSE' },
    ],
    config: {
      User: '65532:65532',
      Entrypoint: [
        'node',
        '--max-semi-space-size=2',
        '--scavenger-max-new-space-capacity-mb=1',
        '--heap-growing-percent=25',
        '--no-turbo-inlining',
        '/app/tutti.mjs',
      ],
    },
  });
});

test('an edit of the last stage reaches the end-to-end image', () => {
  const edits =
    '# a comment\nuser 1\nENV A=1 \\\n  B=2\nCMD ["--help"]\nCOPY --from=build /src/README.md /app/README.md\n';
  const { files, config } = readFinalStage(dockerfile + edits);
  expect(config).toMatchObject({ User: '1', Cmd: ['--help'], Env: expect.arrayContaining(['A=1', 'B=2']) });
  expect(files.at(-1)).toEqual({ source: 'README.md', target: '/app/README.md' });
});

test.each([
  'RUN touch /app/more',
  'ENTRYPOINT node /app/tutti.mjs',
  'ENV A="b c"',
  'ENV PATH=/bin:$PATH',
  'COPY README.md /app/README.md',
  'COPY --from=build /src/dist/*.mjs /app/',
  'COPY --from=build /src/LICENSE /app/',
  'COPY --from=build /etc/passwd /etc/passwd',
  'COPY --from=build --chmod=600 /src/LICENSE /app/LICENSE',
])('"%s" is refused, since the end-to-end image would lack its effect', (line) => {
  expect(() => readFinalStage(`${dockerfile}${line}\n`)).toThrow(line);
});
