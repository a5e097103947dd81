import * as z from 'zod';

export const DAYS = ['Sun', 'Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat'] as const;

const timeOfDay = z.string().regex(/^([01][0-9]|2[0-3]):[0-5][0-9]$/);

export const maintenanceWindow = z
  .object({
    days: z.array(z.enum(DAYS)).max(7).optional().describe('The days on which it opens. None means all.'),
    startTime: timeOfDay.describe('When it opens, as HH:MM.'),
    endTime: timeOfDay.describe(
      'When it closes, as HH:MM: on the next day unless that is later than startTime.',
    ),
    timeZone: z.string().max(64).optional().describe('An IANA name, such as Europe/Berlin; UTC when absent.'),
  })
  .optional()
  .describe(
    'Work on a node begins only in this window, and is then finished. It may be changed at any time.',
  );

export type MaintenanceWindow = NonNullable<z.infer<typeof maintenanceWindow>>;
