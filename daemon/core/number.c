#include "daemon/core/number.h"

#include <errno.h>

#include "daemon/core/random.h"

int number_pick_from(const struct idmap *taken, struct number_range range, uint32_t start,
		     uint32_t *ret_number)
{
	uint32_t first = start < range.lowest || start > range.highest ? range.lowest : start;
	uint32_t number = first;

	while (idmap_get(taken, number)) {
		number = number == range.highest ? range.lowest : number + 1;
		if (number == first)
			return -ENOSPC;
	}
	*ret_number = number;
	return 0;
}

int number_pick_random(const struct idmap *taken, struct number_range range, uint32_t *ret_number)
{
	uint64_t span = (uint64_t)range.highest - range.lowest + 1;
	uint32_t random = 0;
	int error = random_number(&random);

	if (error)
		return error;
	return number_pick_from(taken, range, range.lowest + random % span, ret_number);
}
