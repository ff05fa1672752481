// Moves weights into the order that formats.h describes, and back.
#include <stdatomic.h>
#include <stdlib.h>

#include "formats.h"
#include "pool.h"

// Signed bytes are made unsigned, as one factor of a byte product must be.
static uint32_t sign_bits(Format format) { return layout(format).zero == 128 ? 0x80808080 : 0; }

INLINE void move(uint8_t *plain, uint8_t *packed, int bytes, uint32_t flip, bool unpack) {
  uint32_t value = 0;
  memcpy(&value, unpack ? packed : plain, bytes);
  value ^= flip;
  memcpy(unpack ? plain : packed, &value, bytes);
}

// Between `rows` plain rows and the lanes of a panel from `first` on.
INLINE void move_rows(const Matrix *matrix, uint8_t *plain, uint8_t *panel, int first, int rows, bool unpack) {
  Layout shape = layout(matrix->format);
  size_t stride = row_bytes(matrix), size = block_bytes(matrix->format);
  uint32_t flip = sign_bits(matrix->format);
  for (size_t at = 0; at < stride; at += size)
    for (int row = 0; row < rows; row++) {
      uint8_t *own = plain + row * stride + at, *block = panel + at * PANEL;
      for (int i = 0; i < shape.words; i++)
        move(own + shape.words_at + 4 * i, block + 4 * (i * PANEL + first + row), 4, flip, unpack);
      if (shape.scale_at >= 0)
        move(own + shape.scale_at, block + 4 * shape.words * PANEL + 2 * (first + row), 2, 0, unpack);
    }
}

void pack_panel(const Matrix *matrix, const uint8_t *plain, int rows, uint8_t *panel) {
  move_rows(matrix, (uint8_t *)plain, panel, 0, rows, false);
}

void lc_read_row(const Matrix *matrix, int row, uint8_t *out) {
  size_t stride = row_bytes(matrix);
  if (row >= matrix->rows / PANEL * PANEL)
    memcpy(out, matrix->data + row * stride, stride);
  else
    move_rows(matrix, out, matrix->data + row / PANEL * PANEL * stride, row % PANEL, 1, true);
}

typedef struct {
  const Matrix *matrix;
  bool unpack;
  atomic_bool *failed;
} Job;

static void pack_in_place(const void *opaque, int index) {
  const Job *job = opaque;
  size_t bytes = PANEL * row_bytes(job->matrix);
  uint8_t *panel = job->matrix->data + index * bytes, *copy = malloc(bytes);
  if (!copy) {
    *job->failed = true;
    return;
  }
  memcpy(copy, panel, bytes);
  if (job->unpack)
    move_rows(job->matrix, panel, copy, 0, PANEL, true);
  else
    pack_panel(job->matrix, copy, PANEL, panel);
  free(copy);
}

bool lc_pack(const Matrix *matrix, bool unpack) {
  atomic_bool failed = false;
  parallel_for(matrix->rows / PANEL, pack_in_place, &(Job){matrix, unpack, &failed});
  return !failed;
}
