/* Runs a cross-compiled kernel. Standard input holds a header, the arguments and an image of memory, in
 * which pointers are offsets; the image goes to standard output afterwards. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int32_t program(int64_t *arguments, void *scratch, int32_t *grid, int32_t x, int32_t y, int32_t z);

int main(void) {
  struct { int64_t count, pointer_bits, image_bytes, scratch_bytes; int32_t grid[4]; } header;
  int64_t arguments[64];
  if (!fread(&header, sizeof header, 1, stdin) || !fread(arguments, 8, header.count, stdin)) return 1;
  char *image = aligned_alloc(64, header.image_bytes);
  void *scratch = aligned_alloc(64, header.scratch_bytes + 64);
  if (!fread(image, header.image_bytes, 1, stdin)) return 1;
  for (int k = 0; k < header.count; k++)
    if (header.pointer_bits >> k & 1) arguments[k] += (int64_t)image;
  for (int z = 0; z < header.grid[2]; z++)
    for (int y = 0; y < header.grid[1]; y++)
      for (int x = 0; x < header.grid[0]; x++)
        if (program(arguments, scratch, header.grid, x, y, z)) return 2;
  return !fwrite(image, header.image_bytes, 1, stdout);
}
