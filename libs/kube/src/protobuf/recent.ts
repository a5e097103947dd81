// Pods mostly repeat each other's strings and times. Finding one again costs less than making it, and leaves no garbage.
import { formatTime } from '../objects.ts';

const MAX_TEXT_BYTES = 64;
const TEXT_SLOTS = 2048;
const TIME_SLOTS = 64;

const texts = new Array<string>(TEXT_SLOTS).fill('');
const times = new Array<{ seconds: number; text: string } | undefined>(TIME_SLOTS);

export function textAt(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length > MAX_TEXT_BYTES) return bytes.toString(undefined, start, end);
  let hash = length;
  for (let at = end - 1; at >= start; at -= 3) hash = (hash * 31 + (bytes[at] as number)) | 0;
  const slot = hash & (TEXT_SLOTS - 1);
  const known = texts[slot] as string;
  if (known.length === length) {
    let same = 0;
    while (same < length && known.charCodeAt(same) === bytes[start + same]) same++;
    if (same === length) return known;
  }
  const text = bytes.toString(undefined, start, end);
  // Only in ASCII is each character its byte.
  if (text.length === length) texts[slot] = text;
  return text;
}

export function timeAt(seconds: number): string {
  const slot = seconds & (TIME_SLOTS - 1);
  const known = times[slot];
  if (known?.seconds === seconds) return known.text;
  const text = formatTime(new Date(seconds * 1000));
  times[slot] = { seconds, text };
  return text;
}
