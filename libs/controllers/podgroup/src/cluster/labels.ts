import type { Labels, LabelSelector } from '@tutti/kube';

/** Users choose the keys, and `constructor` is as good as any. */
export function labelOf({ labels }: { labels: Labels }, key: string): string | undefined {
  return Object.hasOwn(labels, key) ? labels[key] : undefined;
}

/** An absent selector selects nothing, and an empty one everything. The API server has checked its form. */
export function selects(selector: LabelSelector | undefined, subject: { labels: Labels }): boolean {
  if (!selector) return false;
  const { matchLabels, matchExpressions = [] } = selector;
  for (const key in matchLabels) if (labelOf(subject, key) !== matchLabels[key]) return false;
  return matchExpressions.every(({ key, operator, values = [] }) => {
    const value = labelOf(subject, key);
    if (operator === 'Exists' || operator === 'DoesNotExist')
      return (value !== undefined) === (operator === 'Exists');
    return (value !== undefined && values.includes(value)) === (operator === 'In');
  });
}

/** The labels that a selector insists on: a match has each key, with one of its values. */
export function requiredLabels({
  matchLabels = {},
  matchExpressions = [],
}: LabelSelector): { key: string; values: readonly string[] }[] {
  return [
    ...Object.entries(matchLabels).map(([key, value]) => ({ key, values: [value] })),
    ...matchExpressions.flatMap(({ key, operator, values }) =>
      operator === 'In' ? { key, values: [...new Set(values)] } : [],
    ),
  ];
}
