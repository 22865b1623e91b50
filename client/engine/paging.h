/*
 * On-demand paging. The program may unmap or protect such memory at any moment, so no check made
 * beforehand would hold: the kernel makes each access for us, and reports a fault as an error.
 */
#ifndef CLIENT_ENGINE_PAGING_H
#define CLIENT_ENGINE_PAGING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* False where a sandbox forbids the system calls. */
bool paging_is_available(void);

/* All return false on a fault, and leave errno alone. */
bool paging_read(char *to, const char *memory, size_t length);
bool paging_write(char *memory, const char *from, size_t length);
/* Adds the operand to a word or, if compare is not NULL, swaps it in. */
bool paging_update(char *memory, const uint64_t *compare, uint64_t operand, uint64_t *ret_old);

/* Faults a range in, which also proves that the access is possible. */
bool paging_populate(void *memory, size_t length, bool for_writing);
/* Waits until the range has reached the file that it maps, if any. */
bool paging_write_back(void *memory, size_t length);

#endif
