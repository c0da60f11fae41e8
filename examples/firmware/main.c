/* Firmware that watches a pump. Its sensors are made up: after 300 readings the flow drops. */
#include <stdio.h>
#include <stdlib.h>

#include "pump.h"

static float noise(void) {
  float sum = -6;
  for (int draw = 0; draw < 12; draw++) sum += (float)rand() / (float)RAND_MAX;
  return sum;
}

int main(void) {
  const char *causes[] = PUMP_CAUSE_NAMES;
  int was_open = 0;
  for (int reading = 0; reading < 400; reading++) {
    float row[PUMP_COLUMNS];
    row[PUMP_COLUMN_FLOW] = (reading < 300 ? 32 : 27) + 0.5f * noise();
    row[PUMP_COLUMN_CELSIUS] = 60 + noise();

    pump_watch(row);
    if (pump_alarm() && !was_open) printf("alert at %d: %s\n", reading, causes[pump_blamed()]);
    was_open = pump_alarm();
  }
  return 0;
}
