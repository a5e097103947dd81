export interface Version {
  major: number;
  minor: number;
  patch: number;
  /** Such as `rc.1`. Any other suffix is a vendor's mark, and makes no version newer or older. */
  preRelease?: string;
  /** As it is downloaded. */
  text: string;
}

export function parseVersion(text: string | undefined): Version | undefined {
  const match = /^v?(\d{1,4})\.(\d{1,4})\.(\d{1,6})(?:-((?:alpha|beta|rc)\.\d+))?(?:[-+.].*)?$/.exec(
    text ?? '',
  );
  if (!match) return undefined;
  const [whole, major, minor, patch, preRelease] = match;
  const numbers = { major: Number(major), minor: Number(minor), patch: Number(patch) };
  return { ...numbers, preRelease, text: whole.replace(/^v?/, 'v') };
}

export function compareVersions(a: Version, b: Version): number {
  // A release follows its pre-releases, whose names are in alphabetical order.
  const stage = ({ preRelease = 'z' }: Version): string => preRelease;
  return (
    a.major - b.major ||
    a.minor - b.minor ||
    a.patch - b.patch ||
    stage(a).localeCompare(stage(b), 'en', { numeric: true })
  );
}

export function isOlder(a: Version, b: Version): boolean {
  return compareVersions(a, b) < 0;
}

/** The version without a vendor's mark, which no mirror knows. */
export function releaseOf({ major, minor, patch, preRelease }: Omit<Version, 'text'>): Version {
  const text = `v${major}.${minor}.${patch}${preRelease ? `-${preRelease}` : ''}`;
  return { major, minor, patch, preRelease, text };
}

/** One version for each minor between the two, since kubeadm skips none. The patches are upstream's. */
export function versionsBetween(from: Version, to: Version): Version[] {
  return Array.from({ length: Math.max(0, to.minor - from.minor - 1) }, (_, index) => {
    const minor = from.minor + index + 1;
    return releaseOf({ major: from.major, minor, patch: minor === 24 ? 2 : 0 });
  });
}
