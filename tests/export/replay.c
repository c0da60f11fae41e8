/* Plays rows.bin to a model. STEP answers and learns one row. It writes the answers and the saved
 * state, and prints the instructions that all steps took and the deepest stack. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

#define PAINTED 2048
#define PAINT 0xA5C3E1F7u

#if defined(__arm__) /* With -icount shift=0, QEMU runs one instruction a nanosecond. */
#define SYSTICK ((volatile uint32_t *)0xE000E010)
static void start(void) { SYSTICK[1] = 0xFFFFFF, SYSTICK[2] = 0, SYSTICK[0] = 5; }
static uint32_t ticks(void) { return -SYSTICK[2] << 8; }
#define TICK (1e9 / HERTZ / 256)
#elif defined(__riscv)
static void start(void) {}
static uint32_t ticks(void) { return *(volatile uint32_t *)0x200BFF8; }
#define TICK (1e9 / HERTZ)
#else
static void start(void) {}
static uint32_t ticks(void) { return 0; }
#define TICK 0
#endif

static float row[MODEL_COLUMNS + 1];

__attribute__((noinline)) static int painted(int check) {
  volatile uint32_t stack[PAINTED];
  int whole = 0;
  while (whole < PAINTED && (!check || stack[whole] == PAINT)) stack[whole++] = PAINT;
  return 4 * (PAINTED - whole);
}

int main(void) {
  int rows = open("rows.bin", O_RDONLY), deepest = 0, count = 0;
  int answers = open("answers.bin", O_WRONLY | O_CREAT | O_TRUNC, 0600);
  int state = open("state.bin", O_WRONLY | O_CREAT | O_TRUNC, 0600);
  double instructions = 0;
  start();
  while (read(rows, row, sizeof row) == sizeof row) {
    float answer, given = row[MODEL_COLUMNS];
    int measured = count++ < 600;
    if (measured) painted(0);
    uint32_t before = ticks();
    STEP;
    uint32_t took = ticks() - before;
    int depth = measured ? painted(1) : 0;
    deepest = depth > deepest ? depth : deepest;
    instructions += took * TICK;
    if (write(answers, &answer, sizeof answer) < 0) return 1;
    (void)given;
  }
#ifdef MODEL_SAVED_BYTES
  if (write(state, model_save(), MODEL_SAVED_BYTES) != MODEL_SAVED_BYTES) return 1;
#endif
  (void)state;
  printf("%ld %d %d\n", (long)(instructions / count), deepest, model_refused());
  return 0;
}
