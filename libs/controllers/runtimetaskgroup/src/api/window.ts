import * as z from 'zod';

const DAYS = ['Sun', 'Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat'] as const;

const timeOfDay = z.string().regex(/^([01][0-9]|2[0-3]):[0-5][0-9]$/);

export const maintenanceWindow = z
  .object({
    days: z.array(z.enum(DAYS)).max(7).optional().describe('The days on which it opens. None means all.'),
    startTime: timeOfDay.describe('When it opens, as HH:MM.'),
    endTime: timeOfDay.describe(
      'When it closes, as HH:MM. If this is not later than startTime, it closes on the next day.',
    ),
    timeZone: z.string().max(64).optional().describe('An IANA name, such as Europe/Berlin; UTC when absent.'),
  })
  .optional()
  .describe(
    'Work on a node begins only inside this window, and is finished even if the window closes. You ' +
      'may change it at any time.',
  );

export type MaintenanceWindow = NonNullable<z.infer<typeof maintenanceWindow>>;

/** By the zone's wall clock, so a change to or from summer time moves it. Undefined for an unknown zone. */
export function isOpen(window: MaintenanceWindow, now: Date): boolean | undefined {
  const { days = [], startTime, endTime, timeZone = 'UTC' } = window;
  const parts = wallClock(timeZone, now);
  if (!parts) return undefined;
  const opensOn = (day: number): boolean => days.length === 0 || days.some((name) => name === DAYS[day]);
  const { today, time } = parts;
  if (startTime < endTime) return opensOn(today) && startTime <= time && time < endTime;
  return (opensOn(today) && startTime <= time) || (opensOn((today + 6) % 7) && time < endTime);
}

export function describeWindow({
  days = [],
  startTime,
  endTime,
  timeZone = 'UTC',
}: MaintenanceWindow): string {
  return `${days.length > 0 ? days.join(', ') : 'daily'} from ${startTime} to ${endTime}, ${timeZone}`;
}

function wallClock(timeZone: string, now: Date): { today: number; time: string } | undefined {
  let format: Intl.DateTimeFormat;
  try {
    const fields = { weekday: 'short', hour: '2-digit', minute: '2-digit', hourCycle: 'h23' } as const;
    format = new Intl.DateTimeFormat('en-US', { timeZone, ...fields });
  } catch {
    return undefined;
  }
  const parts = new Map(format.formatToParts(now).map(({ type, value }) => [type, value]));
  return {
    today: DAYS.findIndex((day) => day === parts.get('weekday')),
    time: `${parts.get('hour') ?? ''}:${parts.get('minute') ?? ''}`,
  };
}
