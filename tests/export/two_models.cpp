// Two models in one C++ program. It returns the line of the first check that fails.
#include <cmath>
#include <cstdio>
#include <cstring>

#include "model_2nd_pump.h"
#include "pump.h"

#define CHECK(condition) if (!(condition)) return __LINE__

static unsigned char saved[PUMP_SAVED_BYTES];

int main() {
  const char *names[] = PUMP_COLUMN_NAMES;
  std::fputs(names[2], stdout);
  float row[PUMP_COLUMNS] = {30, 2, NAN, PUMP_VALVE_OPEN};
  CHECK(pump_watch(row) < 5 && !pump_alarm() && pump_blamed() == -1);
  std::memcpy(saved, pump_save(), sizeof saved);

  row[PUMP_COLUMN_FLOW] = 10;
  for (int step = 0; step < 5; step++) pump_watch(row);
  CHECK(pump_alarm() && pump_blamed() == PUMP_CAUSE_FLOW);
  CHECK(!pump_restore(saved, sizeof saved - 1));
  saved[sizeof saved / 2] ^= 1;
  CHECK(!pump_restore(saved, sizeof saved) && pump_alarm());
  saved[sizeof saved / 2] ^= 1;
  CHECK(pump_restore(saved, sizeof saved) && !pump_alarm());
  CHECK(!model_2nd_pump_restore(saved, sizeof saved));

  const float odd[] = {INFINITY, -INFINITY, NAN, -1, 0.5f, 1e30f};
  for (float value : odd) {
    float cells[] = {value, value, value, value};
    pump_watch_at(cells, value);
    model_2nd_pump_learn(cells, 0);
  }
  float dry[] = {26, 2, 0, MODEL_2ND_PUMP_VALVE_SHUT};
  CHECK(model_2nd_pump_predict(dry) == MODEL_2ND_PUMP_CLASS_DRY);
  const int labels[] = {-1, MODEL_2ND_PUMP_CLASS_COUNT, 1 << 30};
  for (int label : labels) model_2nd_pump_learn(dry, label);
  CHECK(model_2nd_pump_refused() == 3 && pump_refused() == 0);

  FILE *first = std::fopen("first.tamis", "wb"), *second = std::fopen("second.tamis", "wb");
  std::fwrite(pump_save(), 1, PUMP_SAVED_BYTES, first);
  std::fwrite(model_2nd_pump_save(), 1, MODEL_2ND_PUMP_SAVED_BYTES, second);
  return 0;
}
