import { mkdir, open, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { type Outcome, RESULTS } from './protocol.ts';

const KEEP_MS = 90 * 24 * 3_600_000;

const entrySchema = z.object({
  outcome: z
    .object({ result: z.enum(RESULTS), message: z.string().optional(), output: z.string().optional() })
    .optional(),
});

/** With no outcome, the attempt began and is not known to have ended. */
export interface JournalEntry {
  outcome?: Outcome;
}

/** The node's own record of attempts, which outlasts the agent and needs no API server. */
export interface Journal {
  read(attempt: string): Promise<JournalEntry | undefined>;
  /** Resolves once the entry would survive a power cut. */
  write(attempt: string, entry: JournalEntry): Promise<void>;
}

/** One file for each attempt. */
export class FileJournal implements Journal {
  private constructor(private readonly folder: string) {}

  /** Creates the folder, and deletes expired entries. */
  static async open(folder: string): Promise<FileJournal> {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    for (const name of (await readdir(folder)).filter((each) => /\.json(\.new)?$/.test(each))) {
      const path = join(folder, name);
      if (Date.now() - (await stat(path)).mtimeMs > KEEP_MS) await rm(path);
    }
    return new FileJournal(folder);
  }

  async read(attempt: string): Promise<JournalEntry | undefined> {
    let text: string;
    try {
      text = await readFile(this.pathOf(attempt), 'utf8');
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
      throw error;
    }
    try {
      return entrySchema.parse(JSON.parse(text));
    } catch {
      // A damaged entry still shows that the attempt began.
      return {};
    }
  }

  async write(attempt: string, entry: JournalEntry): Promise<void> {
    const path = this.pathOf(attempt);
    await flush(`${path}.new`, 'w', JSON.stringify(entry));
    await rename(`${path}.new`, path);
    await flush(this.folder, 'r');
  }

  private pathOf(attempt: string): string {
    return join(this.folder, `${encodeURIComponent(attempt)}.json`);
  }
}

async function flush(path: string, flags: 'r' | 'w', text?: string): Promise<void> {
  const file = await open(path, flags, 0o600);
  try {
    if (text !== undefined) await file.writeFile(text);
    await file.sync();
  } finally {
    await file.close();
  }
}
