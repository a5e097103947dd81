import { hasRatio, holds, ratioOf, type Row } from './report.ts';

const LABEL_WIDTH = 560;
const UNIT_WIDTH = 160;
/** Longer bars are cut off, and keep their figure. */
const MAX_RATIO = 2;
const ROW_HEIGHT = 24;

/** An SVG with one bar for each ratio, and a mark at its target. */
export function chartOf(all: readonly Row[]): string {
  const rows = all.filter(hasRatio);
  const [width, height] = [LABEL_WIDTH + MAX_RATIO * UNIT_WIDTH + 56, (rows.length + 2) * ROW_HEIGHT];
  const lengthOf = (ratio: number): number =>
    Math.round(Math.min(Math.max(ratio, 0), MAX_RATIO) * UNIT_WIDTH);
  const bars = rows.map((row, index) => {
    const y = (index + 1.5) * ROW_HEIGHT;
    const [length, target] = [lengthOf(ratioOf(row)), lengthOf(row.limit ?? 0)];
    return [
      `<text x="${LABEL_WIDTH - 8}" y="${y + 13}" text-anchor="end">${escaped(`${row.work} / ${row.against ?? ''}`)}</text>`,
      `<rect x="${LABEL_WIDTH}" y="${y}" width="${length}" height="17" fill="${holds(row) ? '#2b7bba' : '#d9730d'}"/>`,
      target > 0 ? `<rect x="${LABEL_WIDTH + target - 1}" y="${y - 2}" width="2" height="21"/>` : '',
      `<text x="${LABEL_WIDTH + Math.max(length, target) + 6}" y="${y + 13}">${ratioOf(row).toFixed(2)}</text>`,
    ].join('');
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12">`,
    `<rect width="${width}" height="${height}" fill="white"/>`,
    `<text x="${width / 2}" y="20" text-anchor="middle" font-weight="bold">Tutti's ratio: shorter is better, and the mark is the target</text>`,
    ...bars,
    '</svg>\n',
  ].join('\n');
}

function escaped(text: string): string {
  return text.replace(/[<>&]/g, (character) => `&#${character.charCodeAt(0)};`);
}
