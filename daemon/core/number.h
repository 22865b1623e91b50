/* Choosing a number that a map does not hold. The caller takes it by adding it to the map. */
#ifndef DAEMON_CORE_NUMBER_H
#define DAEMON_CORE_NUMBER_H

#include <stdint.h>

#include "common/idmap.h"

struct number_range {
	uint32_t lowest;
	uint32_t highest;
};

/* The first free number at or after start, wrapping round; -ENOSPC if there is none. */
int number_pick_from(const struct idmap *taken, struct number_range range, uint32_t start,
		     uint32_t *ret_number);

/* One that others cannot predict. */
int number_pick_random(const struct idmap *taken, struct number_range range, uint32_t *ret_number);

#endif
