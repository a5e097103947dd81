import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import Slugger from 'github-slugger';
import { marked, type Token } from 'marked';

const ROOT = join(import.meta.dirname, '../../..');
const FILES = execFileSync('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
  cwd: ROOT,
  encoding: 'utf8',
})
  .split('\0')
  .filter((file) => file && existsSync(join(ROOT, file)));

const read = (file: string): string => readFileSync(join(ROOT, file), 'utf8');

function flatten(tokens: Token[]): Token[] {
  const all: Token[] = [];
  void marked.walkTokens(tokens, (token) => void all.push(token));
  return all;
}

/** The text that a reader sees, from which GitHub makes a heading's anchor. */
const textOf = (token: Token): string =>
  'tokens' in token && token.tokens ? token.tokens.map(textOf).join('') : 'text' in token ? token.text : '';

interface Page {
  anchors: string[];
  links: string[];
}

function parsePage(markdown: string): Page {
  const tokens = flatten(marked.lexer(markdown));
  const slugger = new Slugger();
  return {
    anchors: tokens.filter(({ type }) => type === 'heading').map((heading) => slugger.slug(textOf(heading))),
    links: tokens
      .flatMap((token): string[] => ('href' in token ? [token.href] : []))
      .filter((href) => !URL.canParse(href)),
  };
}

const PAGES = new Map(
  FILES.filter((file) => file.endsWith('.md')).map((file) => [file, parsePage(read(file))]),
);

/** Whether a link in the file `from` leads to a file or folder, and to the heading if it names one. */
function resolves(from: string, link: string): boolean {
  const [path, anchor] = decodeURIComponent(link).split('#');
  const target = path ? join(dirname(from), path) : from;
  const page = PAGES.get(target);
  return page ? !anchor || page.anchors.includes(anchor) : existsSync(join(ROOT, target));
}

test('anchors are those of GitHub, and code holds neither headings nor links', () => {
  const page = parsePage(
    [
      "## Domino's `spec.worker`",
      '## [Limits](a.md#b)',
      '## Limits',
      '```sh\n# A comment, with [a](b.md)\n```',
      '| Table |\n|---|\n| [local](c.md), [remote](https://example.com/d.md) |',
    ].join('\n\n'),
  );
  expect(page).toEqual({ anchors: ['dominos-specworker', 'limits', 'limits-1'], links: ['a.md#b', 'c.md'] });
  expect(resolves('docs/install.md', '../README.md#tutti')).toBe(true);
  expect(resolves('docs/install.md', '../README.md#no-such-heading')).toBe(false);
  expect(resolves('docs/install.md', 'README.md')).toBe(false);
});

test('every relative link in a Markdown file leads to a file and a heading that exist', () => {
  const links = [...PAGES].flatMap(([file, page]) => page.links.map((link) => ({ file, link })));
  expect(links).not.toEqual([]);
  const broken = links.filter(({ file, link }) => !resolves(file, link));
  expect(broken.map(({ file, link }) => `${file}: ${link}`)).toEqual([]);
});

test('every page and heading that the source, the chart or an alert names exists', () => {
  // Tests are left out, since some name pages that they generate for a made-up controller.
  const sources = FILES.filter((file) => !/\.md$|\.test\.ts$/.test(file));
  const mentions = sources.flatMap((file) =>
    [...read(file).matchAll(/\bdocs\/[\w/-]+\.md(?:#[\w-]+)?/g)].map(([link]) => ({ file, link })),
  );
  expect(mentions).not.toEqual([]);
  const broken = mentions.filter(({ link }) => !resolves('.', link));
  expect(broken.map(({ file, link }) => `${file}: ${link}`)).toEqual([]);
});
