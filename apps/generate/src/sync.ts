import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

/** The files that differ from what is wanted, are missing, or lie in a generated folder unwanted. */
export function staleFiles(root: string, folders: string[], wanted: Map<string, string>): string[] {
  const present = folders
    .map((folder) => join(root, folder))
    .filter((folder) => existsSync(folder))
    .flatMap((folder) => readdirSync(folder, { recursive: true, withFileTypes: true }))
    .filter((entry) => entry.isFile())
    .map((entry) => relative(root, join(entry.parentPath, entry.name)));
  return [...new Set([...wanted.keys(), ...present])].filter(
    (path) => !existsSync(join(root, path)) || readFileSync(join(root, path), 'utf8') !== wanted.get(path),
  );
}

/** Writes the file, or removes it when there is no text. */
export function syncFile(path: string, text: string | undefined): void {
  mkdirSync(dirname(path), { recursive: true });
  if (text === undefined) rmSync(path);
  else writeFileSync(path, text);
}
